modules=$(dirname "$(readlink -f "$0")")/@MODULE_DIR@

# Preloads the module $1 into the program that this script will run.
preload() {
    if [ ! -f "$modules/$1" ]; then
        echo "${0##*/}: $modules/$1 is missing; install fabctx again" >&2
        exit 125
    fi
    modules=$(readlink -f "$modules")
    # A full path survives a script that sets LD_LIBRARY_PATH, but LD_PRELOAD splits at blanks.
    case $modules in
    *' '*) export LD_LIBRARY_PATH="$modules${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" ;;
    *) set -- "$modules/$1" ;;
    esac
    LD_PRELOAD=${LD_PRELOAD:+$LD_PRELOAD:}$1
    # AddressSanitizer otherwise refuses to start behind a preloaded library.
    ASAN_OPTIONS=verify_asan_link_order=0${ASAN_OPTIONS:+:$ASAN_OPTIONS}
    export LD_PRELOAD ASAN_OPTIONS
}
