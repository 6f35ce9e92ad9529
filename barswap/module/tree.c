// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Finds the dies and the bridges around them, and keeps them awake. */
#include "rig.h"

#include <linux/pm_runtime.h>
#include <linux/slab.h>
#include <linux/sort.h>

static int compare_addresses(const void *left, const void *right)
{
	struct pci_dev *a = ((const struct die *)left)->pdev;
	struct pci_dev *b = ((const struct die *)right)->pdev;

	return pci_domain_nr(a->bus) - pci_domain_nr(b->bus) ?: pci_dev_id(a) - pci_dev_id(b);
}

/* Dies on one card share the switch's upstream port. */
static struct pci_dev *card_of(struct pci_dev *pdev)
{
	struct pci_dev *port = pci_upstream_bridge(pdev);

	return port && pci_upstream_bridge(port) ? pci_upstream_bridge(port) : pdev;
}

static struct pci_dev *root_port_of(struct pci_dev *pdev)
{
	while (pci_upstream_bridge(pdev))
		pdev = pci_upstream_bridge(pdev);
	return pdev;
}

static int find_dies(struct rig *rig, u16 vendor, u16 device)
{
	struct pci_dev *pdev = NULL;

	while ((pdev = pci_get_device(vendor, device, pdev))) {
		if (rig->die_count == BAR_SWAP_MAX_DIES || pci_is_bridge(pdev)) {
			pr_err("%04x:%04x must match at most %d devices, and no bridge\n", vendor,
			       device, BAR_SWAP_MAX_DIES);
			pci_dev_put(pdev);
			return -EINVAL;
		}
		rig->dies[rig->die_count++].pdev = pci_dev_get(pdev);
	}
	if (!rig->die_count) {
		pr_err("no device %04x:%04x was found\n", vendor, device);
		return -ENODEV;
	}
	sort(rig->dies, rig->die_count, sizeof(*rig->dies), compare_addresses, NULL);
	return 0;
}

static int choose_cards(struct rig *rig, u32 cards)
{
	unsigned int card = 0;
	struct die *die;

	for_each_die(die, rig) {
		die->number = die - rig->dies;
		if (die->number && card_of(die->pdev) != card_of(die[-1].pdev))
			card++;
		die->card = card;
		die->managed = !cards || (cards & BIT(card));
		if (die->managed)
			rig->managed |= BIT(die->number);
	}
	if (cards >> (card + 1)) {
		pr_err("there is no card %d\n", fls(cards) - 1);
		return -ENODEV;
	}
	return 0;
}

static struct die *die_of(struct rig *rig, struct pci_dev *pdev)
{
	struct die *die;

	for_each_die(die, rig)
		if (die->pdev == pdev)
			return die;
	return NULL;
}

struct walk {
	struct rig *rig;
	int err;
};

static int look_for_stranger(struct pci_dev *pdev, void *data)
{
	struct walk *walk = data;

	if (pdev->hdr_type == PCI_HEADER_TYPE_BRIDGE || die_of(walk->rig, pdev))
		return 0;
	pr_info("%s is not a die, so %s is left alone\n", pci_name(pdev),
		pci_name(root_port_of(pdev)));
	return walk->err = -EBUSY;
}

static int add_node(struct pci_dev *pdev, void *data)
{
	struct rig_node *node = kzalloc(sizeof(*node), GFP_KERNEL);
	struct walk *walk = data;
	struct rig_node *other;

	if (!node)
		return walk->err = -ENOMEM;
	node->pdev = pci_dev_get(pdev);
	for_each_rig_node(other, walk->rig)
		if (other->pdev == pci_upstream_bridge(pdev))
			node->parent = other;
	node->root_port = node->parent ? node->parent->root_port : node;
	node->die = die_of(walk->rig, pdev);
	if (node->die)
		node->die->node = node;
	list_add_tail(&node->link, &walk->rig->nodes);
	return 0;
}

/* A port's windows can move only if no other kind of device depends on them. */
static int take_root_port(struct rig *rig, struct die *die)
{
	struct pci_dev *port = root_port_of(die->pdev);
	struct walk walk = { .rig = rig };

	if (port != die->pdev)
		pci_walk_bus(port->subordinate, look_for_stranger, &walk);
	if (port == die->pdev || walk.err) {
		if (!die->managed)
			return 0;
		pr_err("card %u has no root port to itself; leave it out\n", die->card);
		return -EBUSY;
	}
	if (!add_node(port, &walk))
		pci_walk_bus(port->subordinate, add_node, &walk);
	return walk.err;
}

static int check_no_driver(struct die *die)
{
	int err = 0;

	device_lock(&die->pdev->dev);
	if (die->pdev->dev.driver) {
		pr_err("die %u (%s) is bound to %s; unbind it first\n", die->number,
		       pci_name(die->pdev), die->pdev->dev.driver->name);
		err = -EBUSY;
	}
	device_unlock(&die->pdev->dev);
	return err;
}

/* @cards has a bit for each card to bring up, or is 0 for all. */
int tree_discover(struct rig *rig, u16 vendor, u16 device, u32 cards)
{
	struct die *die;
	int err;

	pci_lock_rescan_remove();
	err = find_dies(rig, vendor, device) ?: choose_cards(rig, cards);
	for_each_die(die, rig) {
		if (!err && !die->node)
			err = take_root_port(rig, die);
		if (!err && die->node)
			err = check_no_driver(die);
	}
	pci_unlock_rescan_remove();
	return err;
}

/* A bridge that slept would wake with its old windows, and a reset in D3cold is fatal. */
int tree_hold(struct rig *rig)
{
	struct rig_node *node;
	int err;

	for_each_rig_node(node, rig) {
		/* A driver may have come since discovery. Now that the BARs are unclaimed, none
		 * can. */
		err = node->die ? check_no_driver(node->die) : 0;
		if (err)
			return err;
		err = pm_runtime_resume_and_get(&node->pdev->dev);
		if (err) {
			pr_err("%s does not wake up (error %d)\n", pci_name(node->pdev), err);
			return err;
		}
		node->awake = true;
		node->had_no_d3cold = node->pdev->no_d3cold;
		pci_d3cold_disable(node->pdev);
	}
	return 0;
}

void tree_let_go(struct rig *rig)
{
	struct rig_node *node;

	for_each_rig_node_reverse(node, rig) {
		if (!node->awake)
			continue;
		if (!node->had_no_d3cold && !node->removed)
			pci_d3cold_enable(node->pdev);
		pm_runtime_put(&node->pdev->dev);
	}
}

void tree_free(struct rig *rig)
{
	struct rig_node *node, *next;
	struct die *die;

	list_for_each_entry_safe_reverse(node, next, &rig->nodes, link) {
		pci_dev_put(node->pdev);
		kfree(node);
	}
	for_each_die(die, rig)
		pci_dev_put(die->pdev);
}
