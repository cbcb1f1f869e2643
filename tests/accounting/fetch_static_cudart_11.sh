#!/usr/bin/env bash
# Puts NVIDIA's static runtime of CUDA 11.8 in the cache. NVIDIA's wheel has only the shared one, so
# it comes out of a package of 740 MiB in Debian 12's non-free section. The system's own package
# sources and lists stay as they are.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/../../scripts/lib/common.sh"

library=$cache/cudart-11-static/libcudart_static.a
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
[[ ! -f $library ]] || exit 0
[[ -f $keyring ]] || die "it needs apt and the package debian-archive-keyring"

mkdir -p "${library%/*}"
work=$(mktemp -d "${library%/*}/download.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial parts
echo "deb [signed-by=$keyring] http://deb.debian.org/debian bookworm non-free" >sources.list
apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/parts"
  -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work")
"${apt[@]}" update
"${apt[@]}" download 'nvidia-cuda-dev=11.8.89*'
# tar stops at the one file, and dpkg-deb then complains of its pipe.
tar -xO --occurrence --wildcards '*/libcudart_static.a' >library \
  < <(dpkg-deb --fsys-tarfile nvidia-cuda-dev_*.deb 2>/dev/null)
mv library "$library"
