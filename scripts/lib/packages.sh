# shellcheck shell=bash
# Installs Debian and Ubuntu packages. Source common.sh and environments.sh first.

# missing_packages PACKAGE...: prints those that are not installed.
missing_packages() {
  local installed package
  installed=$(dpkg-query --show --showformat='${db:Status-Status} ${Package}\n')
  for package in "$@"; do
    [[ $'\n'$installed$'\n' == *$'\n'"installed $package"$'\n'* ]] || echo "$package"
  done
}

# sudo may ask for a password only at a terminal. It reports a user who has no right to it, so one who
# is in no administrators' group is asked only if conda is no alternative.
can_be_root() {
  ((EUID != 0)) || return 0
  have sudo || return 1
  if sudo -n true 2>/dev/null; then return; fi
  [[ -t 0 ]] || return 1
  if [[ " $(id -Gn) " =~ \ (sudo|admin|wheel)\  ]] || ! conda_program >/dev/null; then
    sudo true
  else
    return 1
  fi
}

has_apt() { have dpkg-query && have apt-get; }

# apt_can_give PACKAGE...
apt_can_give() { has_apt && { [[ -z $(missing_packages "$@") ]] || can_be_root; }; }

# install_packages PACKAGE...
install_packages() {
  if ! has_apt; then
    say "This is not Debian or Ubuntu. The build needs your system's equivalents of: $*"
    return
  fi

  local missing as_root=()
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]})) || return 0

  can_be_root || die "packages are missing, and installing them needs root;" \
    "ask an administrator to run: apt-get install ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  say "Installing ${missing[*]}"
  # One unreachable source fails the update, though the others may have all that is needed.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null ||
    die "apt-get could not install: ${missing[*]}. VRAMTRACE_PACKAGES=conda builds without apt."
}
