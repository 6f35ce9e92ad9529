// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Lets many Tesla K80 dies share the one large MMIO window that a small board has.
 *
 *	modprobe bar_swap slot=0xc00000000 low=0xe0000000 low_size=0xc000000 cards=0,1
 *
 * `diemux rig up` works the addresses out. They have no defaults, and the module has no device
 * table, so that nothing is ever tried during boot.
 *
 * swap:   every BAR1 holds the slot's address, and bridge windows decide which die answers.
 * shrink: every BAR1 is strapped down to 256 MiB, and all dies are mapped side by side.
 */
#include "rig.h"

#include <linux/module.h>
#include <linux/sizes.h>
#include <linux/suspend.h>

#include "place.h"

static char *layout = "swap";
module_param(layout, charp, 0444);
MODULE_PARM_DESC(layout, "swap (default) or shrink");

static unsigned long long slot, slot_size = 16ull * SZ_1G, low, low_size;
module_param(slot, ullong, 0444);
MODULE_PARM_DESC(slot, "address of the 64-bit range for BAR1");
module_param(slot_size, ullong, 0444);
MODULE_PARM_DESC(slot_size, "its size in bytes (default 16 GiB)");
module_param(low, ullong, 0444);
MODULE_PARM_DESC(low, "address of the 32-bit range for the other BARs");
module_param(low_size, ullong, 0444);
MODULE_PARM_DESC(low_size, "its size in bytes");

static unsigned int cards[BAR_SWAP_MAX_DIES], card_count;
module_param_array(cards, uint, &card_count, 0444);
MODULE_PARM_DESC(cards, "cards to bring up, numbered in address order (default all)");

static char *device_id = "10de:102d";
module_param(device_id, charp, 0444);
MODULE_PARM_DESC(device_id, "vendor:device of a die (default 10de:102d)");

static bool reset = true;
module_param(reset, bool, 0444);
MODULE_PARM_DESC(reset, "reset each die's bus first (default on)");

static struct rig the_rig = {
	.slot = { .name = "bar_swap slot", .flags = IORESOURCE_MEM | IORESOURCE_MEM_64 },
	.low = { .name = "bar_swap low range", .flags = IORESOURCE_MEM },
	.nodes = LIST_HEAD_INIT(the_rig.nodes),
	.lock = __MUTEX_INITIALIZER(the_rig.lock),
};

static int parse_range(struct resource *range, u64 start, u64 size, u64 floor, u64 last)
{
	if (!size || !IS_ALIGNED(start | size, BAR_SWAP_WINDOW_ALIGN) || start < floor ||
	    start > last || size - 1 > last - start) {
		pr_err("%s: %#llx bytes at %#llx must be whole MiB within %#llx-%#llx\n",
		       range->name, size, start, floor, last);
		return -EINVAL;
	}
	range->start = start;
	range->end = start + size - 1;
	return 0;
}

static int parse_layout(struct rig *rig)
{
	if (!strcmp(layout, "swap")) {
		rig->layout = BAR_SWAP_LAYOUT_SWAP;
	} else if (!strcmp(layout, "shrink")) {
		rig->layout = BAR_SWAP_LAYOUT_SHRINK;
	} else {
		pr_err("layout must be swap or shrink\n");
		return -EINVAL;
	}
	/* iomem_resource ends where the CPU's address bits do. */
	return parse_range(&rig->slot, slot, slot_size, SZ_4G, iomem_resource.end)
		       ?: parse_range(&rig->low, low, low_size, SZ_1M, SZ_4G - 1);
}

static int discover(struct rig *rig)
{
	unsigned int i;
	u16 vendor, device;
	u32 mask = 0;

	if (strlen(device_id) != 9 || sscanf(device_id, "%4hx:%4hx", &vendor, &device) != 2) {
		pr_err("device_id must look like 10de:102d\n");
		return -EINVAL;
	}
	for (i = 0; i < card_count; i++) {
		if (cards[i] >= BAR_SWAP_MAX_DIES) {
			pr_err("there is no card %u\n", cards[i]);
			return -ENODEV;
		}
		mask |= BIT(cards[i]);
	}
	return tree_discover(rig, vendor, device, mask);
}

/* A bound driver has cached its die's addresses, so it must keep us from unloading. */
static int on_bus_event(struct notifier_block *block, unsigned long event, void *dev)
{
	struct rig_node *node;

	for_each_rig_node(node, &the_rig) {
		struct die *die = node->die;

		if (dev != &node->pdev->dev)
			continue;
		if (event == BUS_NOTIFY_DEL_DEVICE)
			WRITE_ONCE(node->removed, true);
		if (!die)
			continue;
		if (event == BUS_NOTIFY_BIND_DRIVER)
			die->pins_module = try_module_get(THIS_MODULE);
		if ((event == BUS_NOTIFY_UNBOUND_DRIVER || event == BUS_NOTIFY_DRIVER_NOT_BOUND) &&
		    die->pins_module) {
			die->pins_module = false;
			module_put(THIS_MODULE);
		}
	}
	return NOTIFY_DONE;
}

/* Firmware would restore its own layout on resume, and the straps would be lost. */
static int on_sleep(struct notifier_block *block, unsigned long event, void *unused)
{
	if (event != PM_SUSPEND_PREPARE && event != PM_HIBERNATION_PREPARE)
		return NOTIFY_DONE;
	pr_warn("refusing to sleep; run `diemux rig down` first\n");
	return notifier_from_errno(-EBUSY);
}

static struct notifier_block bus_notifier = { .notifier_call = on_bus_event };
static struct notifier_block sleep_notifier = { .notifier_call = on_sleep };

static int __init bar_swap_init(void)
{
	struct rig *rig = &the_rig;
	int err;

	err = parse_layout(rig) ?: discover(rig) ?: bus_register_notifier(&pci_bus_type, &bus_notifier);
	if (err)
		goto free_tree;
	/* The last check that needs no write to any device. */
	err = resources_take(rig);
	if (err)
		goto give_back;
	err = tree_hold(rig) ?: registers_save(rig);
	if (err)
		goto give_back;
	err = layout_apply(rig, reset) ?: device_create_node(rig);
	if (err)
		goto undo_layout;

	register_pm_notifier(&sleep_notifier);
	pr_info("%s layout: %u of %u dies, slot %pR, low range %pR\n", layout,
		hweight32(rig->managed), rig->die_count, &rig->slot, &rig->low);
	return 0;

undo_layout:
	layout_undo(rig);
give_back:
	resources_give_back(rig);
	tree_let_go(rig);
	bus_unregister_notifier(&pci_bus_type, &bus_notifier);
free_tree:
	tree_free(rig);
	return err;
}

static void __exit bar_swap_exit(void)
{
	struct rig *rig = &the_rig;

	unregister_pm_notifier(&sleep_notifier);
	device_remove_node();
	layout_undo(rig);
	resources_give_back(rig);
	tree_let_go(rig);
	bus_unregister_notifier(&pci_bus_type, &bus_notifier);
	tree_free(rig);
	pr_info("the boot layout is restored\n");
}

module_init(bar_swap_init);
module_exit(bar_swap_exit);

MODULE_DESCRIPTION("Shares one MMIO slot between Tesla K80 dies");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_VERSION("0.1.0");
