// SPDX-License-Identifier: GPL-2.0 OR MIT
/* /dev/bar_swap, and the read-only files in /sys/class/misc/bar_swap. */
#include "rig.h"

#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/uaccess.h>
#include <linux/version.h>

#define DIE_PAGE_SHIFT (BAR_SWAP_MMAP_SHIFT - PAGE_SHIFT)

static struct rig *rig;

static bool is_mapped(struct die *die)
{
	return rig->layout == BAR_SWAP_LAYOUT_SHRINK ? die->managed : die == rig->active;
}

/* The first file to ask keeps the right until it closes. An inherited descriptor is not enough. */
static int become_mover(struct file *file)
{
	if (!capable(CAP_SYS_ADMIN) || !(file->f_mode & FMODE_WRITE))
		return -EPERM;
	if (rig->mover && rig->mover != file)
		return -EBUSY;
	rig->mover = file;
	return 0;
}

static int query(struct bar_swap_query *out)
{
	struct die *die;

	out->die_count = rig->die_count;
	out->slot_count = rig->layout == BAR_SWAP_LAYOUT_SHRINK ? hweight32(rig->managed) : 1;
	for_each_die(die, rig)
		out->mapped[die->number] = is_mapped(die);
	out->active_die = rig->active ? rig->active->number : BAR_SWAP_NO_DIE;
	return 0;
}

static int info(struct bar_swap_info *out)
{
	out->version = BAR_SWAP_INTERFACE_VERSION;
	out->layout = rig->layout;
	out->managed = rig->managed;
	return 0;
}

static int acquire(struct file *file, struct bar_swap_acquire *request)
{
	struct die *die;
	int err;

	if (request->die >= rig->die_count || (request->flags & ~BAR_SWAP_ACQUIRE_RESET))
		return -EINVAL;
	die = &rig->dies[request->die];
	err = become_mover(file) ?: slot_acquire(rig, die, request->flags & BAR_SWAP_ACQUIRE_RESET);
	request->bar0_address = die->bar0.address;
	request->bar1_address = die->bar1.address;
	request->bar1_size = die->bar1.size;
	request->bar3_address = die->bar3.address;
	return err;
}

static int release(struct file *file, const struct bar_swap_release *request)
{
	int err = request->flags ? -EINVAL : become_mover(file);

	if (err || !rig->active)
		return err;
	return request->die == rig->active->number ? slot_release(rig) : -EINVAL;
}

union argument {
	struct bar_swap_query query;
	struct bar_swap_acquire acquire;
	struct bar_swap_release release;
	struct bar_swap_info info;
};

static int dispatch(struct file *file, unsigned int command, union argument *argument)
{
	switch (command) {
	case BAR_SWAP_QUERY:
		return query(&argument->query);
	case BAR_SWAP_ACQUIRE:
		return acquire(file, &argument->acquire);
	case BAR_SWAP_RELEASE:
		return release(file, &argument->release);
	case BAR_SWAP_INFO:
		return info(&argument->info);
	case BAR_SWAP_CLAIM:
		return become_mover(file);
	default:
		return -ENOTTY;
	}
}

static long on_ioctl(struct file *file, unsigned int command, unsigned long address)
{
	void __user *user = (void __user *)address;
	size_t size = _IOC_SIZE(command);
	union argument argument;
	int err;

	if (size > sizeof(argument))
		return -ENOTTY;
	memset(&argument, 0, sizeof(argument));
	if ((_IOC_DIR(command) & _IOC_WRITE) && copy_from_user(&argument, user, size))
		return -EFAULT;
	if (mutex_lock_killable(&rig->lock))
		return -EINTR;
	err = dispatch(file, command, &argument);
	mutex_unlock(&rig->lock);
	if (!err && (_IOC_DIR(command) & _IOC_READ) && copy_to_user(user, &argument, size))
		return -EFAULT;
	return err;
}

/* Pages come one by one, and only while their die is mapped. */
static vm_fault_t on_fault(struct vm_fault *fault)
{
	unsigned long number = fault->pgoff >> DIE_PAGE_SHIFT;
	unsigned long page = fault->pgoff & (BIT(DIE_PAGE_SHIFT) - 1);
	vm_fault_t result = VM_FAULT_SIGBUS;

	mutex_lock(&rig->lock);
	if (number < rig->die_count && is_mapped(&rig->dies[number])) {
		const struct bar *bar1 = &rig->dies[number].bar1;

		if (page < PHYS_PFN(bar1->size))
			result = vmf_insert_pfn(fault->vma, fault->address,
						PHYS_PFN(bar1->address) + page);
	}
	mutex_unlock(&rig->lock);
	return result;
}

static const struct vm_operations_struct mapping_operations = { .fault = on_fault };

static int on_mmap(struct file *file, struct vm_area_struct *vma)
{
	const unsigned long flags = VM_IO | VM_PFNMAP | VM_DONTCOPY | VM_DONTEXPAND | VM_DONTDUMP;
	int err;

	if (!(vma->vm_flags & VM_SHARED))
		return -EINVAL;
	if (!capable(CAP_SYS_RAWIO))
		return -EPERM;
	/* A mapping keeps its file open, so the mover's are the only ones to revoke. */
	mutex_lock(&rig->lock);
	err = become_mover(file);
	mutex_unlock(&rig->lock);
	if (err)
		return err;
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 3, 0)
	vm_flags_set(vma, flags);
#else
	vma->vm_flags |= flags;
#endif
	vma->vm_page_prot = pgprot_noncached(vma->vm_page_prot);
	vma->vm_ops = &mapping_operations;
	return 0;
}

/* The window stays: if the mover was killed, its die's driver may still be tearing down. */
static int on_close(struct inode *inode, struct file *file)
{
	mutex_lock(&rig->lock);
	if (rig->mover == file)
		rig->mover = NULL;
	mutex_unlock(&rig->lock);
	return 0;
}

static const struct file_operations file_operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = on_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = on_mmap,
	.release = on_close,
};

static ssize_t managed_show(struct device *dev, struct device_attribute *attribute, char *text)
{
	return sysfs_emit(text, "%#x\n", rig->managed);
}

static ssize_t active_show(struct device *dev, struct device_attribute *attribute, char *text)
{
	struct die *die = READ_ONCE(rig->active);

	return die ? sysfs_emit(text, "%u\n", die->number) : sysfs_emit(text, "none\n");
}

static ssize_t swaps_show(struct device *dev, struct device_attribute *attribute, char *text)
{
	return sysfs_emit(text, "%llu\n", READ_ONCE(rig->swaps));
}

static DEVICE_ATTR_RO(managed);
static DEVICE_ATTR_RO(active);
static DEVICE_ATTR_RO(swaps);

static struct attribute *status_attrs[] = {
	&dev_attr_managed.attr,
	&dev_attr_active.attr,
	&dev_attr_swaps.attr,
	NULL,
};
ATTRIBUTE_GROUPS(status);

static struct miscdevice misc = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "bar_swap",
	.fops = &file_operations,
	.groups = status_groups,
	.mode = 0600,
};

int device_create_node(struct rig *the_rig)
{
	int err;

	rig = the_rig;
	err = misc_register(&misc);
	if (err)
		pr_err("cannot create /dev/bar_swap (error %d)\n", err);
	return err;
}

void device_remove_node(void)
{
	misc_deregister(&misc);
}
