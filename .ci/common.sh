# shellcheck shell=bash
# What the scripts of this folder share. They run from the top of the tree.

build=$(realpath -m "${BUILD:-build}")
cache=${FABCTX_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/fabctx}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Runs a command, and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    echo "$output" >&2
    die "this failed: $(cut -c -200 <<<"$*")"
}

# make, free of the variables and the job server of any make above us.
fresh_make() {
    quietly env -u MAKEFLAGS -u BUILD -u SANITIZE make -s -j"$(nproc)" "$@"
}

# run_steps 'ALL STEPS' [STEP...] runs the function step_NAME for those named, or for all.
run_steps() {
    local all=$1 step start
    shift
    for step; do
        [[ " $all " == *" $step "* ]] || die "there is no step \"$step\"; the steps are: $all"
    done
    sh .ci/install-deps ci
    for step in ${*:-$all}; do
        echo "=== $step"
        start=$SECONDS
        "step_$step"
        echo "=== $step passed in $((SECONDS - start)) s"
    done
}

# unpack_debian FOLDER SUITE ARCHITECTURE PACKAGE... unpacks packages and their dependencies from
# this host's Debian mirror, unless FOLDER exists. apt works in a folder of its own, so nothing
# is installed and no architecture is added.
unpack_debian() {
    local folder=$1 suite=$2 architecture=$3 apt=$scratch/apt-$2-$3 mirror package
    shift 3
    [ ! -d "$folder" ] || return 0
    command -v apt-get >/dev/null || die "this step takes $* from Debian, so it needs a Debian host"
    # shellcheck disable=SC2016 # apt expands these
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' |
        awk -v own="$(debian_suite)" '$2 == own && !found++ { print $1 }')
    [ -n "$mirror" ] || die "apt has no source for $(debian_suite); add a Debian mirror"
    mkdir -p "$apt"/{lists,archives}/partial "${folder%/*}"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" \
        >"$apt/sources.list"
    : >"$apt/status"
    local own=(apt-get -y -o Dir::Etc::SourceList="$apt/sources.list" -o Dir::Etc::SourceParts=-
        -o Dir::State="$apt" -o Dir::State::status="$apt/status" -o Dir::Cache="$apt"
        -o APT::Architecture="$architecture" -o APT::Architectures="$architecture"
        -o Acquire::Languages=none -o Debug::NoLocking=1)
    quietly "${own[@]}" --error-on=any update
    quietly "${own[@]}" --download-only --no-install-recommends install "$@"
    rm -rf "$folder.partial"
    for package in "$apt"/archives/*.deb; do
        dpkg-deb -x "$package" "$folder.partial"
    done
    mv "$folder.partial" "$folder"
}

debian_suite() {
    sed -n 's/^VERSION_CODENAME=//p' /etc/os-release
}
