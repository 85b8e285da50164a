# shellcheck shell=bash
# Unpacks packages into a folder of the build, and leaves the system as it is. Follows common.sh.

# unpack_into FOLDER comes before any fetch. $work lasts until the script ends.
unpack_into() {
    mkdir -p "$1"
    unpacked=$(realpath "$1")
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
}

# fetch NAME SOURCE PACKAGE... calls from_SOURCE, unless the folder NAME has those packages already.
fetch() {
    local folder=$unpacked/$1 source=$2
    shift 2
    [[ -f $folder/stamp && $(<"$folder/stamp") == "$*" ]] && return
    say "unpacking $* into $folder"
    rm -rf "$folder"
    "from_$source" "$folder" "$@"
    echo "$*" >"$folder/stamp"
}

# The system's apt need not know non-free, sources or other processors. So this one has lists of its
# own, from the mirror that the system uses, and takes nothing for installed.
private_apt() {
    apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=/dev/null \
        -o Dir::State::Lists="$work/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$work" \
        -o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)" "$@"
}

# read_debian_lists TYPE COMPONENTS [APT_ARGS], with the first two as in a line of sources.list.
read_debian_lists() {
    [[ ! -d $work/lists ]] || return 0
    mkdir -p "$work/lists/partial" "$work/archives/partial"
    apt-get indextargets --no-release-info --format "$1 \$(REPO_URI) \$(RELEASE) $2" \
        "Release: $(. /etc/os-release && echo "$VERSION_CODENAME")" | sort -u >"$work/sources.list"
    private_apt "${@:3}" update
}

extract_archives() {
    local archive
    for archive in "$work"/archives/*.deb; do
        dpkg-deb --extract "$archive" "$1"
        rm "$archive"
    done
}

# from_debian FOLDER PACKAGE...
from_debian() {
    read_debian_lists deb "main non-free"
    (cd "$work/archives" && private_apt download "${@:2}")
    extract_archives "$1"
}

# from_debian_arm64 FOLDER PACKAGE... also brings all that they depend on.
from_debian_arm64() {
    local arm64=(-o APT::Architecture=arm64 -o APT::Architectures=arm64)
    read_debian_lists deb main "${arm64[@]}"
    private_apt "${arm64[@]}" install --download-only --no-install-recommends "${@:2}"
    extract_archives "$1"
}

# from_debian_source FOLDER PACKAGE gives the source as its authors released it.
from_debian_source() {
    read_debian_lists deb-src main
    (cd "$work" && private_apt source --download-only "$2" >/dev/null)
    mkdir "$1"
    tar --extract --file "$work/$2"_*.orig.tar.?z --directory "$1" --strip-components 1
}

# from_pypi FOLDER REQUIREMENT PATTERN... gives those files of a wheel.
from_pypi() {
    python3 -m venv "$work/venv"
    "$work/venv/bin/python" -m pip download --quiet --disable-pip-version-check --no-deps \
        --only-binary :all: --dest "$work" "$2"
    unzip -q "$work"/*.whl "${@:3}" -d "$1"
    rm "$work"/*.whl
}

# from_pypi_source FOLDER REQUIREMENT PATTERN gives those files of a source package, without their
# folders. It takes pip from build/venv.
from_pypi_source() {
    build/venv/bin/python -m pip download --quiet --disable-pip-version-check --no-deps \
        --no-binary "${2%%=*}" --dest "$work" "$2"
    mkdir "$1"
    tar --extract --file "$work"/*.tar.gz --directory "$1" --transform 's|.*/||' --wildcards "$3"
    rm "$work"/*.tar.gz
}

# from_conda_forge FOLDER PACKAGE...
from_conda_forge() {
    if ! command -v micromamba >/dev/null; then
        say "install micromamba, which fetches ${*:2} from conda-forge"
        exit 1
    fi
    micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$@" >&2
}
