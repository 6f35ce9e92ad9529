# shellcheck shell=bash
# Boot changes are staged, then tried in a GRUB entry that boots once, and only then kept. If the
# trial hangs, cutting the power brings back the old boot.

staged_arguments=${state:?}/staged-kernel-args
staged_tables=${root?}/boot/diemux-trial.cpio
kept_tables=$root/boot/diemux-dsdt.cpio
trial_script=$root/etc/grub.d/43_diemux_trial
# Named to be read last, so that no other file there replaces its arguments.
kept_settings=$root/etc/default/grub.d/zz-diemux.cfg

apply_kernel_args() { put_file "$staged_arguments" <<<pci=nommconf; }
undo_kernel_args() { remove_file "$staged_arguments"; }

staged_argument_text() { cat "$staged_arguments" 2>/dev/null || true; }

# The trial's command line carries this, as proof that exactly these changes have booted.
trial_mark() {
  echo "diemux.trial=$({ cat "$staged_arguments" "$staged_tables" 2>/dev/null || true; } | md5sum | cut -c1-12)"
}

# GRUB's first entry, with what is staged added.
trial_entry() {
  local tables=
  [ ! -e "$staged_tables" ] || tables=$(basename "$staged_tables")
  awk -v arguments="$(staged_argument_text) panic=30 $(trial_mark)" -v tables="$tables" '
    !inside && /^menuentry / {
      inside = 1
      print "menuentry \"diemux trial\" --id diemux-trial {"
      next
    }
    !inside || $1 == "savedefault" { next }
    $1 == "linux" {
      $0 = $0 " " arguments
      folder = $2
      sub(/[^\/]*$/, "", folder)
    }
    $1 == "initrd" && tables != "" {
      sub(/[^ \t]*diemux-dsdt\.cpio/, "")
      sub(/initrd[ \t]+/, "initrd " folder tables " ")
    }
    $1 == "initrd" { complete = folder != "" }
    { print }
    /^}/ { exit }
    END { exit !complete }' "$root/boot/grub/grub.cfg"
}

# GRUB forgets a one-shot entry by writing to its own file, which it cannot do everywhere.
check_one_shot_works() {
  local environment=$root/boot/grub/grubenv
  [ -z "$(grub-probe --target=abstraction "$environment")" ] &&
    [[ $(grub-probe --target=fs "$environment") != @(btrfs|zfs) ]] && return
  fail "GRUB cannot write to /boot (LVM, RAID, btrfs or ZFS), so a trial that hangs would repeat" \
    "for ever. Attach a screen, and use the entry from \`try-boot --dry-run\` by hand"
}

apply_try_boot() {
  need_blacklist
  [ -e "$staged_arguments" ] || [ -e "$staged_tables" ] || ${dry_run:?} ||
    fail "nothing is staged; run \`scripts/bring-up kernel-args\` or \`dsdt\` first"
  if grep -sq "$(trial_mark)" "$kept_settings"; then
    say "every boot has these changes already"
    return
  fi
  trial_entry >"${work:?}/entry" || fail "found no Linux entry in /boot/grub/grub.cfg to copy"
  $dry_run || check_one_shot_works
  # shellcheck disable=SC2016 # $0 is for the script that is written.
  put_file "$trial_script" 755 < <(printf '#!/bin/sh\nexec tail -n +3 "$0"\n' && cat "$work/entry")
  change update-grub
  change grub-reboot diemux-trial
  say "reboot. If the machine comes back, run \`scripts/bring-up keep-boot\`; if not, cut its power"
}

undo_try_boot() {
  [ -e "$trial_script" ] || return 0
  change grub-editenv "$root/boot/grub/grubenv" unset next_entry
  remove_file "$trial_script"
  change update-grub
}

kept_settings_text() {
  echo "# Written by diemux's bring-up, after booting with $(trial_mark)."
  echo "GRUB_CMDLINE_LINUX=\"\$GRUB_CMDLINE_LINUX $(staged_argument_text)\""
  [ ! -e "$staged_tables" ] && [ ! -e "$kept_tables" ] ||
    echo "GRUB_EARLY_INITRD_LINUX_CUSTOM=\"\$GRUB_EARLY_INITRD_LINUX_CUSTOM ${kept_tables##*/}\""
}

apply_keep_boot() {
  grep -sqw "$(trial_mark)" "$root/proc/cmdline" "$kept_settings" ||
    fail "this boot is not a trial of what is staged; run \`scripts/bring-up try-boot\` and reboot"
  if [ -e "$staged_tables" ]; then
    has_room_for_slot || fail "the trial's DSDT did not widen the root window; see \`diemux doctor\`"
    put_file "$kept_tables" <"$staged_tables"
  fi
  put_file "$kept_settings" < <(kept_settings_text)
  remove_file "$trial_script"
  change update-grub
}

# The tables go last: GRUB fails on an entry whose file is missing.
undo_keep_boot() {
  [ -e "$kept_settings" ] || [ -e "$kept_tables" ] || return 0
  remove_file "$kept_settings"
  change update-grub
  remove_file "$kept_tables"
}
