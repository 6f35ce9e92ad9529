// SPDX-License-Identifier: GPL-2.0 OR MIT
/* For tests: a /dev/bar_swap that knows only the three older calls, and moves nothing. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>

static u32 state[19] = { [0] = 4, [1] = 1, [18] = ~0u };

static long on_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	switch (command) {
	case _IOR('B', 3, u32[19]):
		return copy_to_user((void __user *)argument, state, sizeof(state)) ? -EFAULT : 0;
	case _IOWR('B', 4, u64[5]):
		return get_user(state[18], (u32 __user *)argument);
	case _IOW('B', 5, u32[2]):
		state[18] = ~0u;
		return 0;
	default:
		return -ENOTTY;
	}
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = on_ioctl,
};

static struct miscdevice misc = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "bar_swap",
	.fops = &operations,
};
module_misc_device(misc);

MODULE_DESCRIPTION("A stand-in for the older bar_swap module");
MODULE_LICENSE("Dual MIT/GPL");
