// SPDX-License-Identifier: GPL-2.0 OR MIT
/* For tests: makes the kernel take every ivshmem device for a K80 die, so that nvidia probes it. */
#include <linux/module.h>
#include <linux/pci.h>

static int __init relabel_init(void)
{
	struct pci_dev *pdev = NULL;

	while ((pdev = pci_get_device(0x1af4, 0x1110, pdev))) {
		pdev->vendor = pdev->subsystem_vendor = PCI_VENDOR_ID_NVIDIA;
		pdev->device = 0x102d;
		pdev->subsystem_device = 0x106c;
		pdev->class = PCI_CLASS_DISPLAY_3D << 8;
		pdev->irq = 11; /* The driver insists on one, and ivshmem has none. */
	}
	return 0;
}
module_init(relabel_init);

MODULE_DESCRIPTION("Relabels QEMU's stand-ins as K80 dies");
MODULE_LICENSE("Dual MIT/GPL");
