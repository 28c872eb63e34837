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

# prepare_apt SUITE ARCHITECTURE sets `own_apt` to an apt-get for that part of this host's Debian
# mirror, and `apt` to its folder. It works there alone, so nothing is installed and no architecture
# is added.
prepare_apt() {
    local mirror
    apt=$scratch/apt-$1-$2
    command -v apt-get >/dev/null || die "this step takes packages from Debian, so it needs a Debian host"
    # shellcheck disable=SC2016 # apt expands these
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' |
        awk -v own="$(debian_suite)" '$2 == own && !found++ { print $1 }')
    [ -n "$mirror" ] || die "apt has no source for $(debian_suite); add a Debian mirror"
    mkdir -p "$apt"/{lists,archives}/partial
    printf "%s [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] %s $1 main\n" \
        deb "$mirror" deb-src "$mirror" >"$apt/sources.list"
    : >"$apt/status"
    own_apt=(apt-get -y -o Dir::Etc::SourceList="$apt/sources.list" -o Dir::Etc::SourceParts=-
        -o Dir::State="$apt" -o Dir::State::status="$apt/status" -o Dir::Cache="$apt"
        -o APT::Architecture="$2" -o APT::Architectures="$2"
        -o Acquire::Languages=none -o Debug::NoLocking=1)
    quietly "${own_apt[@]}" --error-on=any update
}

# unpack_debian FOLDER SUITE ARCHITECTURE PACKAGE... unpacks packages and their dependencies, unless
# FOLDER exists.
unpack_debian() {
    local folder=$1 package
    [ ! -d "$folder" ] || return 0
    prepare_apt "$2" "$3"
    quietly "${own_apt[@]}" --download-only --no-install-recommends install "${@:4}"
    rm -rf "$folder.partial"
    mkdir -p "${folder%/*}"
    for package in "$apt"/archives/*.deb; do
        dpkg-deb -x "$package" "$folder.partial"
    done
    mv "$folder.partial" "$folder"
}

debian_suite() {
    sed -n 's/^VERSION_CODENAME=//p' /etc/os-release
}
