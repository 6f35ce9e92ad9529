# shellcheck shell=bash
# The blacklist, the nvidia driver and the bar_swap module.

# Of two `install` lines for one module the first counts, so this file sorts first.
blacklist_file=${root?}/etc/modprobe.d/00-diemux-blacklist.conf
options_file=$root/etc/modprobe.d/diemux-nvidia.conf
# A file of this name here hides Ubuntu's own.
udev_file=$root/etc/udev/rules.d/71-nvidia.rules
installed_packages=${state:?}/driver-packages
module_version=$(sed -n 's/^PACKAGE_VERSION="\(.*\)"/\1/p' "${repo:?}/barswap/module/dkms.conf")
module_source=$root/usr/src/bar_swap-$module_version

blacklist_text() {
  local module
  echo "# Written by diemux's bring-up. These can hang a board whose dies are not all mapped."
  echo "# diemux loads nvidia itself, one die at a time."
  for module in nouveau nvidiafb nvidia{,-tesla-470}{,-drm,-modeset,-uvm}; do
    printf 'blacklist %s\ninstall %s /bin/false\n' "$module" "$module"
  done
}

udev_text() {
  echo "# Written by diemux's bring-up. The driver's own rule lets every user open a die that is"
  echo "# out of the slot, and lets dies power down."
}

is_udev_file_ours() { cmp -s "$udev_file" <(udev_text); }

# The initramfs is rebuilt every time: an earlier run may have failed just before doing so.
apply_blacklist() {
  put_file "$blacklist_file" < <(blacklist_text)
  if [ -e "$udev_file" ] && ! is_udev_file_ours; then
    say "leaving your $udev_file; see that it does not run ub-device-create"
  else
    put_file "$udev_file" < <(udev_text)
  fi
  change systemctl mask nvidia-persistenced.service
  change update-initramfs -u -k all
}

undo_blacklist() {
  [ -e "$blacklist_file" ] || return 0
  if board_needs_layout && [ -n "$(installed_driver)" ] && ! ${dry_run:?}; then
    fail "nvidia would load during boot and could hang this board; remove the driver first"
  fi
  remove_file "$blacklist_file"
  ! is_udev_file_ours || remove_file "$udev_file"
  change systemctl unmask nvidia-persistenced.service
  change update-initramfs -u -k all
}

need_blacklist() {
  [ -e "$blacklist_file" ] || $dry_run ||
    fail "without the blacklist the next boot could hang; run \`scripts/bring-up blacklist\` first"
}

installed_driver() {
  modinfo -F version nvidia-tesla-470 2>/dev/null || modinfo -F version nvidia 2>/dev/null || true
}

# Ubuntu turns a retired driver's packages into pointers to a newer one, which has no K80.
check_driver_packages() {
  local plan
  plan=$(apt-get install --simulate --no-install-recommends "$@" 2>&1) ||
    fail "apt cannot install $*. Turn on contrib and non-free (Debian) or restricted (Ubuntu)," \
      "then run \`apt-get update\`"
  ! grep -E '^Inst (lib)?nvidia-[a-z-]*-[5-9][0-9][0-9]' <<<"$plan" ||
    fail "apt would install a driver newer than 470, which has no K80. Pin the 470 packages"
}

is_ubuntu() { grep -sq '^ID.*ubuntu' "$root/etc/os-release"; }

# The one that runs, and the newest that is installed, which GRUB boots unless it is told otherwise.
kernels() {
  {
    cat "$root/proc/sys/kernel/osrelease"
    { compgen -G "$root/boot/vmlinuz-*" || true; } | sed 's/.*vmlinuz-//' | sort -V | tail -n 1
  } | sort -uV
}

kernel_headers() { kernels | sed 's/^/linux-headers-/'; }

driver_packages() {
  if is_ubuntu; then
    printf '%s\n' nvidia-headless-470-server nvidia-utils-470-server
  else
    printf '%s\n' nvidia-tesla-470-kernel-dkms libnvidia-tesla-470-cuda1 nvidia-tesla-470-smi
  fi
}

known_kernel() { if is_ubuntu; then echo 6.8; else echo 6.1; fi; }

check_system() {
  local kernel series
  grep -sqE '^VERSION_ID="?(12|24\.04)\b' "$root/etc/os-release" ||
    fail "driver 470 is packaged for Debian 12 and Ubuntu 24.04; Debian 13 has dropped it." \
      "Install one of those two, or install driver 470 yourself first (--force tries anyway)"
  for kernel in $(kernels); do
    series=$(cut -d. -f1,2 <<<"$kernel")
    printf '%s\n' "$series" "$(known_kernel)" | sort -CV ||
      fail "driver 470 may not build for kernel $kernel. Boot a $(known_kernel) kernel and remove" \
        "the newer ones (--force tries anyway)"
  done
}

# Before any step changes anything.
check_driver_can_be_had() {
  local packages
  case $(installed_driver) in
    470.*) return ;;
    "") ;;
    *) fail "driver $(installed_driver) is installed, and a K80 needs 470. Remove it first" ;;
  esac
  ${force:?} || check_system
  mapfile -t packages < <(driver_packages && kernel_headers)
  $dry_run || check_driver_packages "${packages[@]}"
}

install_driver() {
  local packages hint
  hint="driver 470 did not build for kernel $(kernels | xargs); boot a $(known_kernel) kernel"
  put_file "$installed_packages" < <(driver_packages)
  mapfile -t packages < <(kernel_headers && driver_packages)
  install_packages "${packages[@]}" || fail "apt failed. If it says so above, $hint"
  $dry_run || [[ $(installed_driver) == 470.* ]] || fail "$hint"
}

apply_driver() {
  if ${needs_layout:?}; then
    need_blacklist
    put_file "$options_file" <<'END'
# Written by diemux's bring-up. MSI fails on these slots, and a die that powers down is lost.
options nvidia NVreg_EnableMSI=0 NVreg_DynamicPowerManagement=0
options nvidia-tesla-470 NVreg_EnableMSI=0 NVreg_DynamicPowerManagement=0
END
  fi
  case $(installed_driver) in
    470.*) say "driver $(installed_driver) is installed" ;;
    *) install_driver ;;
  esac
}

# A driver that was there before stays.
undo_driver() {
  local packages
  remove_file "$options_file"
  [ -e "$installed_packages" ] || return 0
  mapfile -t packages <"$installed_packages"
  change apt-get purge -y --autoremove "${packages[@]}"
  remove_file "$installed_packages"
}

apply_module() {
  local headers
  if diff -r "$repo/barswap/module" "$module_source" >/dev/null 2>&1 &&
    [[ $(dkms status "bar_swap/$module_version" -k "$(uname -r)") == *installed* ]]; then
    say "bar_swap $module_version is installed"
    return
  fi
  mapfile -t headers < <(kernel_headers)
  install_packages dkms "${headers[@]}"
  undo_module
  change mkdir -p "$root/usr/src"
  change cp -rT "$repo/barswap/module" "$module_source"
  change dkms install "bar_swap/$module_version"
}

undo_module() {
  [ -e "$module_source" ] || return 0
  [ -z "$(dkms status "bar_swap/$module_version")" ] ||
    change dkms remove "bar_swap/$module_version" --all
  # The .deb's copy is not ours to remove.
  dpkg-query -S "$module_source" >/dev/null 2>&1 || remove_file "$module_source"
}
