/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * A GK210 takes BAR1's size from a strap register that software may override until the next reset.
 * The sequence is written against callbacks so that tests can run it on a model of the register.
 */
#ifndef BAR_SWAP_STRAP_H
#define BAR_SWAP_STRAP_H

#include "place.h"

#define BAR_SWAP_STRAP_OFFSET 0x101000 /* In BAR0. */
#define BAR_SWAP_STRAP_OVERRIDE (1u << 31)
#define BAR_SWAP_STRAP_SIZE_SHIFT 14
#define BAR_SWAP_STRAP_SIZE_MASK (0xfu << BAR_SWAP_STRAP_SIZE_SHIFT)
#define BAR_SWAP_STRAP_SIZE_UNIT (64ull << 20) /* BAR1 is this << the field. */
#define BAR_SWAP_STRAP_SHRUNK (2u << BAR_SWAP_STRAP_SIZE_SHIFT)

struct bar_swap_strap_ops {
	__u32 (*read)(void *die);
	void (*write)(void *die, __u32 value);
	__u64 (*measure_bar1)(void *die);
};

enum bar_swap_strap_result {
	BAR_SWAP_STRAP_TOOK,
	BAR_SWAP_STRAP_SILENT, /* BAR0 reads as all ones. Nothing was written. */
	BAR_SWAP_STRAP_FOREIGN, /* The register does not describe this BAR1. Nothing was written. */
	BAR_SWAP_STRAP_IGNORED, /* BAR1 did not shrink. The old value was put back. */
};

/* Returns the size that BAR1 has afterwards. */
static inline __u64 bar_swap_set_strap(const struct bar_swap_strap_ops *ops, void *die, __u32 value)
{
	ops->write(die, value);
	ops->read(die); /* The write is posted. */
	return ops->measure_bar1(die);
}

/* Shrinks BAR1 to BAR_SWAP_SHRUNK_SIZE. Setting the strap to *@original undoes that. */
static inline enum bar_swap_strap_result bar_swap_shrink_bar1(const struct bar_swap_strap_ops *ops,
							      void *die, __u32 *original)
{
	__u32 strap = ops->read(die);
	__u32 field = (strap & BAR_SWAP_STRAP_SIZE_MASK) >> BAR_SWAP_STRAP_SIZE_SHIFT;

	*original = strap;
	if (strap == 0xffffffffu)
		return BAR_SWAP_STRAP_SILENT;
	if (BAR_SWAP_STRAP_SIZE_UNIT << field != ops->measure_bar1(die))
		return BAR_SWAP_STRAP_FOREIGN;

	strap &= ~BAR_SWAP_STRAP_SIZE_MASK;
	strap |= BAR_SWAP_STRAP_SHRUNK | BAR_SWAP_STRAP_OVERRIDE;
	if (bar_swap_set_strap(ops, die, strap) == BAR_SWAP_SHRUNK_SIZE)
		return BAR_SWAP_STRAP_TOOK;
	bar_swap_set_strap(ops, die, *original);
	return BAR_SWAP_STRAP_IGNORED;
}

#endif
