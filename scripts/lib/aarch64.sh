# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh, which is sourced first, sets $cache.
#
# Gives an x86-64 machine what it takes to link and run programs for aarch64, and changes nothing
# outside the cache.

sysroot=$cache/aarch64

# The build's libraries, and then the programs that the recorder's tests preload it into.
sysroot_packages=(
  libc6-dev libprotobuf-dev libprotozero-dev libzstd-dev zlib1g-dev libunwind-dev libdw-dev
  libcli11-dev libfmt-dev libutf8proc-dev nlohmann-json3-dev
  libgtest-dev libgmock-dev librapidcheck-dev
  coreutils dash libjemalloc2 python3 util-linux
)

# Unpacks this system's packages for arm64. apt gets a state of its own, so it needs no root.
install_sysroot() (
  local wanted="${sysroot_packages[*]}" apt=$sysroot/apt package link
  mkdir -p "$cache"
  exec 9>"$sysroot.lock"
  flock 9
  if [[ $(cat "$sysroot/packages" 2>/dev/null) == "$wanted" ]]; then return; fi

  say "Installing arm64 packages in $sysroot"
  rm -rf "${sysroot:?}"
  mkdir -p "$apt/lists/partial" "$apt/archives/partial"
  touch "$apt/status"
  local options=(-qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o "Dir::State=$apt" -o "Dir::State::status=$apt/status" -o "Dir::Cache=$apt"
    -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
  # One source without arm64 fails the update, though the others may have all that is needed.
  apt-get "${options[@]}" update || true
  apt-get "${options[@]}" install --download-only --no-install-recommends "${sysroot_packages[@]}" ||
    die "apt's sources lack arm64 packages. Debian's have them; Ubuntu's are at ports.ubuntu.com."

  # Packages name both /lib and /usr/lib, and expect them to be one folder.
  for link in bin lib sbin; do
    mkdir -p "$sysroot/usr/$link"
    ln -s "usr/$link" "$sysroot/$link"
  done
  for package in "$apt"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$sysroot"
  done
  find "$sysroot" -type l -lname '/*' | while read -r link; do
    ln -sfn "$sysroot$(readlink "$link")" "$link"
  done
  rm -rf "$apt"
  echo "$wanted" >"$sysroot/packages"
)

# emulated COMMAND...: runs it where the kernel hands every aarch64 program to qemu-user, so that a
# test can start others. From Linux 6.7 on, a user namespace can have that rule to itself.
emulated() {
  local -x QEMU_LD_PREFIX=$sysroot
  if "$sysroot/usr/bin/true" 2>/dev/null; then
    "$@"
    return
  fi
  local magic='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00'
  local mask='\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
  # shellcheck disable=SC2016 # The inner shell expands these.
  unshare --user --map-root-user --mount bash -ec '
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    printf %s "$0" >/proc/sys/fs/binfmt_misc/register
    exec "$@"' ":aarch64:M::$magic:$mask:$(command -v qemu-aarch64-static):PF" "$@"
}
