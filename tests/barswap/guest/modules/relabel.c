// SPDX-License-Identifier: GPL-2.0 OR MIT
/* For tests: while it is loaded, the kernel takes one kind of QEMU's devices for K80 dies. */
#include <linux/module.h>
#include <linux/pci.h>

#define K80_DIE 0x102d

static ushort device = 0x1050;
module_param(device, ushort, 0);
MODULE_PARM_DESC(device, "The stand-ins' device id (default: virtio-vga)");

static unsigned int own_class;

static int __init relabel_init(void)
{
	struct pci_dev *pdev = NULL;

	while ((pdev = pci_get_device(PCI_VENDOR_ID_REDHAT_QUMRANET, device, pdev))) {
		own_class = pdev->class;
		pdev->vendor = PCI_VENDOR_ID_NVIDIA;
		pdev->device = K80_DIE;
		pdev->class = PCI_CLASS_DISPLAY_3D << 8;
	}
	return 0;
}
module_init(relabel_init);

static void __exit relabel_exit(void)
{
	struct pci_dev *pdev = NULL;

	while ((pdev = pci_get_device(PCI_VENDOR_ID_NVIDIA, K80_DIE, pdev))) {
		pdev->vendor = PCI_VENDOR_ID_REDHAT_QUMRANET;
		pdev->device = device;
		pdev->class = own_class;
	}
}
module_exit(relabel_exit);

MODULE_DESCRIPTION("Relabels QEMU's stand-ins as K80 dies");
MODULE_LICENSE("Dual MIT/GPL");
