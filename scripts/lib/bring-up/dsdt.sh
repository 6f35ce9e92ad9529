# shellcheck shell=bash
# Adds the slot to the PCI root's windows, in a copy of the machine's own DSDT.
#
# Vendors' tables seldom survive being decompiled and compiled again, so the bytes are edited: the
# root's _CRS is renamed, and a new one is appended that returns the old list plus one window.

slot_size=$((16 << 30))
slot=$((${DIEMUX_SLOT:-0xC00000000}))
table_header_bytes=36

# Prints "FIRST LAST NAME" for each top-level range of /proc/iomem.
address_ranges() {
  sed -n 's/^\([0-9a-f]*\)-\([0-9a-f]*\) : /0x\1 0x\2 /p' "${root?}/proc/iomem"
}

has_room_for_slot() {
  local first last name
  while read -r first last name; do
    first=$(((first + slot_size - 1) / slot_size * slot_size))
    [[ $name == "PCI Bus"* ]] && ((first > 0 && first + slot_size - 1 <= last)) && return
  done < <(address_ranges)
  return 1
}

check_slot_is_free() {
  local bits first last name
  bits=$(sed -n '/^address sizes/{s/.*: \([0-9]*\) bits physical.*/\1/p;q}' "$root/proc/cpuinfo")
  ((slot > 0 && slot % slot_size == 0 && slot + slot_size <= 1 << bits)) ||
    fail "the slot must be a multiple of 16 GiB within the CPU's $bits address bits"
  while read -r first last name; do
    [[ $name == "PCI Bus"* ]] || ((last < slot || first >= slot + slot_size)) ||
      fail "the slot overlaps $name ($first-$last); choose another with DIEMUX_SLOT=ADDRESS"
  done < <(address_ranges)
}

# FILE OFFSET BYTES, with printf's escapes.
overwrite() { printf %b "$3" | dd of="$1" bs=1 seek="$2" conv=notrunc status=none; }

overwrite_u32() {
  overwrite "$1" "$2" "$(printf '\\x%02x' $(($3 & 255)) $(($3 >> 8 & 255)) $(($3 >> 16 & 255)) $(($3 >> 24 & 255)))"
}

# Makes the header's length and checksum true again.
seal_table() {
  overwrite_u32 "$1" 4 "$(stat -c %s "$1")"
  overwrite "$1" 9 '\x00'
  overwrite "$1" 9 "$(od -An -v -tu1 "$1" |
    awk '{ for (i = 1; i <= NF; i++) sum += $i } END { printf "\\x%02x", (256 - sum % 256) % 256 }')"
}

# Lists the full paths of a table's objects that match a name, in which ? is any character.
find_objects() {
  acpiexec -di -dt -b "find $2" "$1" 2>&1 | sed -n 's/^ *\(\\[A-Z0-9_.]*\) .*/\1/p'
}

# Gives each "_CRS" in a scratch copy a name of its own, and sees which turns up in the root device.
offset_of_root_crs() {
  local table=$1 device=$2 offsets i number
  mapfile -t offsets < <(LC_ALL=C grep -aob _CRS "$table" | cut -d: -f1)
  cp "$table" "${work:?}/marked.aml"
  for i in "${!offsets[@]}"; do
    overwrite "$work/marked.aml" "${offsets[i]}" "$(printf '_%03d' "$i")"
  done
  seal_table "$work/marked.aml"
  number=$(find_objects "$work/marked.aml" '_???' | grep -F "$device._" |
    sed -n 's/.*\._\([0-9]\{3\}\)$/\1/p')
  [[ $number == [0-9][0-9][0-9] ]] || fail "the DSDT has no _CRS for $device; see docs/bring-up.md"
  echo "${offsets[10#$number]}"
}

compile_new_crs() {
  cat >"$work/crs.asl" <<END
DefinitionBlock ("", "SSDT", 2, "DIEMUX", "SLOT", 1) {
  External ($1, DeviceObj)
  External ($1.DMXR, MethodObj)
  Method ($1._CRS, 0, Serialized) {
    Return (ConcatenateResTemplate ($1.DMXR (), ResourceTemplate () {
      QWordMemory (ResourceProducer, PosDecode, MinFixed, MaxFixed, Cacheable, ReadWrite,
                   0, $slot, $((slot + slot_size - 1)), 0, $slot_size)
    }))
  }
}
END
  iasl -p "$work/crs" "$work/crs.asl" >"$work/iasl.log" 2>&1 || fail "iasl: $(cat "$work/iasl.log")"
}

widen_table() {
  local table=$1 device offset
  # The kernel pads each name with underscores, and ACPICA's tools do not.
  device=$(sed 's/_*\././g; s/_*$//' "$root/sys/devices/pci0000:00/firmware_node/path")
  ! grep -aq DMXR "$table" || fail "this DSDT is widened already; \`keep-boot --undo\` and reboot"
  offset=$(offset_of_root_crs "$table" "$device")
  overwrite "$table" "$offset" DMXR
  compile_new_crs "$device"
  tail -c +$((table_header_bytes + 1)) "$work/crs.aml" >>"$table"
  # The kernel takes a table only if its OEM revision is above the firmware's.
  overwrite_u32 "$table" 24 $(($(od -An -tu4 -j24 -N4 "$table") + 1))
  seal_table "$table"
  [ "$(find_objects "$table" _CRS | grep -cxF "$device._CRS")" = 1 ] ||
    fail "the edited DSDT does not load in acpiexec, so it was not staged"
}

apply_dsdt() {
  local table=$work/tables/kernel/firmware/acpi/dsdt.aml firmware=$root/sys/firmware/acpi/tables/DSDT
  if has_room_for_slot; then
    say "the root window has room for the slot"
    return
  fi
  need_blacklist
  hash acpiexec cpio 2>/dev/null || install_packages acpica-tools cpio
  if ${dry_run:?} && ! { [ -r "$firmware" ] && command -v acpiexec >/dev/null; }; then
    echo "dry run: write ${staged_tables:?}, if the root window is too small (only root can tell)"
    return
  fi
  check_slot_is_free
  install -D -m 644 "$firmware" "$table"
  widen_table "$table"
  # The same table must give the same archive, or a repeat would count as a new trial.
  find "$work/tables" -exec touch -d @0 {} +
  (cd "$work/tables" && find kernel | cpio -o -H newc --reproducible --quiet) >"$work/tables.cpio"
  put_file "$staged_tables" <"$work/tables.cpio"
}

undo_dsdt() {
  [ ! -e "$staged_tables" ] || undo_try_boot
  remove_file "$staged_tables"
}
