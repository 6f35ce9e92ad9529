// SPDX-License-Identifier: GPL-2.0 OR MIT
/* For tests: a driver for the stand-ins that, like nvidia, binds whatever it can enable. */
#include <linux/module.h>
#include <linux/pci.h>

static int probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	return pcim_enable_device(pdev);
}

static const struct pci_device_id ids[] = { { PCI_DEVICE(0x1af4, 0x1110) }, {} };
static struct pci_driver probe_driver = { .name = "probe", .id_table = ids, .probe = probe };
module_pci_driver(probe_driver);

MODULE_DESCRIPTION("Binds QEMU's stand-ins");
MODULE_LICENSE("Dual MIT/GPL");
