# shellcheck shell=bash
# What ./run and the scripts beside this one share. Their own talk goes to stderr, which leaves
# stdout to the program that they start.

say() {
    echo "run: $*" >&2
}

# Installs those of the Debian packages named that are missing.
need() {
    if ! command -v apt-get >/dev/null; then
        say "without apt, install your system's equivalents of: $*"
        return
    fi
    local package missing=() as_root=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *"ok installed"* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    say "installing ${missing[*]}"
    ((EUID == 0)) || as_root=(sudo)
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Dpkg::Use-Pty=0)
    # One unreachable source fails the update, but need not stop the installation.
    "${apt[@]}" update </dev/null >&2 || true
    if ! "${apt[@]}" install --no-install-recommends "${missing[@]}" </dev/null >&2; then
        say "that failed; as root, run: apt-get update && apt-get install ${missing[*]}"
        exit 1
    fi
}

# configure FOLDER [CMAKE_ARGS]. A folder that was set up by hand keeps its generator.
configure() {
    CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake -S "$(dirname "${BASH_SOURCE[0]}")/.." \
        -B "$@" --log-level=WARNING >/dev/null
}

# build FOLDER [CMAKE_ARGS]
build() {
    cmake --build "$@" --parallel "$(nproc)" >&2
}

# run_tests FOLDER [CTEST_ARGS]
run_tests() {
    ctest --parallel "$(nproc)" --output-on-failure --no-tests=error --test-dir "$@"
}
