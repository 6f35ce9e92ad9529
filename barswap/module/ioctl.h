/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/* The interface of /dev/bar_swap. docs/bar-swap.md lists each call's errors. */
#ifndef BAR_SWAP_IOCTL_H
#define BAR_SWAP_IOCTL_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define BAR_SWAP_MAX_DIES 16
#define BAR_SWAP_NO_DIE 0xffffffffu

struct bar_swap_query {
	__u32 die_count;
	__u32 slot_count;
	__u32 mapped[BAR_SWAP_MAX_DIES];
	__u32 active_die;
};

/* Reset the die's bus first. */
#define BAR_SWAP_ACQUIRE_RESET 1u

struct bar_swap_acquire {
	__u32 die;
	__u32 flags;
	/* Out: */
	__u64 bar0_address;
	__u64 bar1_address;
	__u64 bar1_size;
	__u64 bar3_address;
};

struct bar_swap_release {
	__u32 die;
	__u32 flags; /* 0 */
};

#define BAR_SWAP_INTERFACE_VERSION 1
#define BAR_SWAP_LAYOUT_SWAP 1
#define BAR_SWAP_LAYOUT_SHRINK 2

struct bar_swap_info {
	__u32 version;
	__u32 layout;
	__u32 managed; /* Bit N is set if die N can be acquired. */
	__u32 reserved[5];
};

/* These three are shared with the older module. */
#define BAR_SWAP_QUERY _IOR('B', 3, struct bar_swap_query)
#define BAR_SWAP_ACQUIRE _IOWR('B', 4, struct bar_swap_acquire)
#define BAR_SWAP_RELEASE _IOW('B', 5, struct bar_swap_release)

#define BAR_SWAP_INFO _IOR('B', 32, struct bar_swap_info)
/* Become the one file that may move the slot, without moving it yet. */
#define BAR_SWAP_CLAIM _IO('B', 33)

/* Die N's BAR1 is at mmap offset N << BAR_SWAP_MMAP_SHIFT. */
#define BAR_SWAP_MMAP_SHIFT 40

#endif
