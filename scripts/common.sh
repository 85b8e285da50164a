# shellcheck shell=bash
# What ./run and the scripts beside this one share. Their own talk goes to stderr, which leaves
# stdout to the program that they start.

# The ends of the range of PyTorch that is tested, each with its Python.
# shellcheck disable=SC2034
oldest_torch=(2.6.0 3.12) newest_torch=(2.14.1 3.13)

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

# need_venv FOLDER REQUIREMENTS [SITE] makes a Python environment, unless FOLDER is that one already.
# It also sees the packages in SITE.
need_venv() {
    local venv=$1 requirements=$2 site=${3:-} stamp
    stamp=$(echo "$site" "$venv" && cat "$requirements")
    [[ -x $venv/bin/python && -f $venv/stamp && $(<"$venv/stamp") == "$stamp" ]] && return

    say "installing Python packages into $venv"
    "${TALWEG_PYTHON:-python3}" -m venv --clear "$venv"
    # Unlike --system-site-packages, this also reaches into another virtual environment.
    echo "$site" >"$(echo "$venv"/lib/python3*/site-packages)/base.pth"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
        --requirement "$requirements" >&2
    echo "$stamp" >"$venv/stamp"
}

# need_python [NAME [REQUIREMENTS]] makes build/NAME, by default build/venv with the tools of the
# tests and lint. It lies on top of what TALWEG_PYTHON, or else python3, has installed. That is
# where PyTorch comes from, if anywhere.
# shellcheck disable=SC2120
need_python() {
    local root site
    root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
    site=$("${TALWEG_PYTHON:-python3}" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    need_venv "$root/build/${1:-venv}" "$root/${2:-python/requirements-dev.txt}" "$site"
}

# use_torch VERSION PYTHON_VERSION installs that PyTorch under build/, and makes its interpreter
# TALWEG_PYTHON. It is conda-forge's build for the CPU: PyPI's would bring gigabytes of CUDA.
use_torch() {
    local prefix
    prefix=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")/build/torch-$1-python-$2
    if [[ ! -f $prefix/stamp ]]; then
        say "installing PyTorch $1 into $prefix, with micromamba"
        micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge \
            "pytorch-cpu=$1" "python=$2" >&2
        touch "$prefix/stamp"
    fi
    export TALWEG_PYTHON=$prefix/bin/python
}

# configure FOLDER [CMAKE_ARGS]. A folder that was set up by hand keeps its generator. A missing
# dependency is an error, so that no test or check is left out.
configure() {
    CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake -S "$(dirname "${BASH_SOURCE[0]}")/.." \
        -DTALWEG_REQUIRE_ALL=ON -B "$@" --log-level=WARNING >/dev/null
}

# build_only FOLDER TARGET builds TARGET, with no need of what only other targets depend on.
build_only() {
    local status
    status=$(CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake -B "$1" -DTALWEG_REQUIRE_ALL=OFF \
        -S "$(dirname "${BASH_SOURCE[0]}")/..")
    if grep -E "leaving out (.* )?$2( |$)" <<<"$status" >&2; then
        exit 1
    fi
    build "$1" --target "$2"
}

# build FOLDER [CMAKE_ARGS]
build() {
    cmake --build "$@" --parallel "$(nproc)" >&2
}

# save_programs FOLDER PROFILE writes the text of each built-in program to FOLDER/programs/PROFILE.
save_programs() {
    local programs=$1/programs/$2
    configure "$1"
    build "$1" --target gpu-variants
    rm -rf "$programs"
    mkdir -p "$programs"
    TALWEG_PROFILE=$2 env -u TALWEG_DEVICE oclgrind "$1/tests/gpu-variants" "$programs" >/dev/null
}

# run_tests FOLDER [CTEST_ARGS]
run_tests() {
    ctest --parallel "$(nproc)" --output-on-failure --no-tests=error --test-dir "$@"
}
