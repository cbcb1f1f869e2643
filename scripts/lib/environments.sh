# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh, which is sourced first, sets $cache.
#
# Cached environments. The file scripts/environments/NAME.KIND lists one pinned package a line,
# and `scripts/setup NAME` installs them in the cache as NAME/. To add an environment, add a file.
#
#   .wheels  PyPI packages (name==version), unpacked with no interpreter
#   .venv    the same in a virtual environment; "# python: VERSIONS" chooses the interpreter,
#            or "# extends: NAME" takes it and all packages from another such environment
#   .conda   conda-forge packages (name=version[=build]); "# cuda: VERSION" asks for GPU builds
#   .sdist   one PyPI source archive, with its hash; "# folder: PATH" is the part to keep
#   .debs    this system's own packages (name), unpacked and not installed, so no service starts
#
# PyPI packages come without their dependencies, so list those too.

shopt -s extglob

a_conda="conda, mamba or micromamba on the PATH (see conda-forge.org/download; none needs root)"

# Some conda packages have the platform in their name.
pins() {
  sed -e 's/[[:space:]]*#.*//' -e '/^$/d' -e "s/_linux-64=/_linux-${HOSTTYPE#x86_}=/" "$1"
}
setting() { sed -n "s/^# $1: //p" "$2"; }

# is_installed FILE DIRECTORY: reads the installers' own metadata, which is quick.
is_installed() {
  local file=$1 directory=$2 name version variant metadata
  if [[ $file == *.sdist ]]; then
    [[ -f $directory/pin && $(<"$directory/pin") == "$(pins "$file")" ]]
    return
  fi
  [[ $file != *.venv || -x $directory/bin/python ]] || return 1
  while IFS='=' read -r name version variant; do
    case $file in
      *.wheels) metadata="${name//[-.]/_}-$version.dist-info" ;;
      *.venv) metadata="lib/python*/site-packages/${name//[-.]/_}-$version.dist-info" ;;
      *.conda) metadata="conda-meta/$name-${version}[.-]*$variant*.json" ;;
      *.debs) metadata="archives/${name}_*.deb" ;;
    esac
    (cd "$directory" 2>/dev/null && compgen -G "$metadata" >/dev/null) || return 1
  done < <(pins "$file" | tr -s =)
}

# uv installs PyTorch many times faster than pip, and fetches a Python where the system's is too old.
run_uv() {
  local uv=uv
  if ! have uv; then
    install_environment uv
    uv=$cache/uv/bin/uv
  fi
  "$uv" --no-cache "$@"
}

install_wheels() {
  local file=$1 directory=$2 python=python3
  # The active virtual environment, if there is one, need not have pip.
  "$python" -c 'import pip' 2>/dev/null || python=/usr/bin/python3
  PIP_ROOT_USER_ACTION=ignore "$python" -m pip install --quiet --disable-pip-version-check \
    --no-cache-dir --no-deps --only-binary :all: --target "$directory" --requirement "$file"
}

install_venv() {
  local file=$1 directory=$2 base
  base=$(setting extends "$file")
  if [[ -z $base ]]; then
    run_uv --quiet venv --no-project --python "$(setting python "$file")" "$directory"
  else
    install_environment "$base"
    run_uv --quiet venv --no-project --python "$cache/$base/bin/python" "$directory"
    echo "$cache/$base"/lib/python*/site-packages >"$(echo "$directory"/lib/python*/site-packages)/base.pth"
  fi
  # Without byte code, every process of the tests would compile PyTorch again.
  run_uv --quiet pip install --python "$directory/bin/python" --no-deps --compile-bytecode \
    --requirement "$file"
}

install_sdist() {
  local file=$1 directory=$2 folder
  folder=$(setting folder "$file")
  python3 -m pip download --quiet --disable-pip-version-check --no-cache-dir --no-deps \
    --no-binary "$(pins "$file" | cut -d= -f1)" --dest "$directory/download" --requirement "$file"
  tar -xzf "$directory"/download/*.tar.gz -C "$directory/download" --strip-components 1
  mv "$directory/download/$folder"/* "$directory/"
  rm -r "$directory/download"
  pins "$file" >"$directory/pin"
}

# Prints the program that installs conda packages, or fails. Where it is a function of the user's
# shell, a variable has its path.
conda_program() {
  local program
  for program in micromamba mamba conda "${MAMBA_EXE-}" "${CONDA_EXE-}"; do
    if command -v "$program"; then return; fi
  done
  return 1
}

install_conda() {
  local file=$1 directory=$2 packages log
  mapfile -t packages < <(pins "$file")
  # With --quiet, micromamba does not even say why it failed.
  if ! log=$(CONDA_OVERRIDE_CUDA=$(setting cuda "$file") "$(conda_program)" create --yes \
    --prefix "$directory" --override-channels --channel conda-forge "${packages[@]}" 2>&1); then
    tail -n 40 <<<"$log" >&2
    die "$(conda_program) could not install $file"
  fi
}

# apt gets a state of its own, so it needs no root. It adds the dependencies that the system lacks.
install_debs() {
  local file=$1 directory=$2 packages package
  mapfile -t packages < <(pins "$file")
  mkdir -p "$directory"/{lists,archives}/partial
  local options=(-qq -o "Dir::State::lists=$directory/lists" -o "Dir::Cache=$directory"
    -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
  # One unreachable source fails the update, though the others may have all that is needed.
  apt-get "${options[@]}" update || true
  apt-get "${options[@]}" install --download-only --reinstall --no-install-recommends "${packages[@]}"
  for package in "$directory"/archives/*.deb; do dpkg-deb --extract "$package" "$directory"; done
  rm -rf "$directory/lists" "$directory"/*.bin
}

# install_environment NAME
install_environment() (
  local name=$1 directory=$cache/$1 file
  if [[ ! $name =~ ^[a-z0-9][a-z0-9.-]*$ ]] ||
    ! file=$(compgen -G "scripts/environments/$name.@(wheels|venv|conda|sdist|debs)"); then
    die "no environment is named '$name'; scripts/environments/ has a file for each"
  fi

  mkdir -p "$cache"
  exec 9>"$directory.lock"
  flock 9
  if [[ ! -e $directory.unfinished ]] && is_installed "$file" "$directory"; then return; fi
  if [[ $file == *.conda ]] && ! conda_program >/dev/null; then
    die "the environment '$name' comes from conda-forge, and needs $a_conda"
  fi
  if [[ $file == *.debs ]] && ! have apt-get; then die "$name needs Debian or Ubuntu"; fi

  say "Installing $name in $cache"
  # An environment cannot be built elsewhere and moved, so a marker shows that it is not whole yet.
  touch "$directory.unfinished"
  rm -rf "${directory:?}"
  "install_${file##*.}" "$file" "$directory"
  is_installed "$file" "$directory" || die "$directory does not match $file after installing it"
  rm "$directory.unfinished"
)

# Installs all that cmake/Conda.cmake needs to build the product, and puts its tools on the PATH.
install_conda_toolchain() {
  install_environment release
  enter_conda
  install_environment protozero
  install_environment cuda
}
