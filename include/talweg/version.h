/** @file
 * The version of these headers. talweg_version() gives that of the library. Before 1.0, a new minor
 * version may change the ABI, and has a soname of its own. */
#ifndef TALWEG_VERSION_H
#define TALWEG_VERSION_H

/* CMake and the Python package read their version from these lines. */
/** The first number of the version. */
#define TALWEG_VERSION_MAJOR 0
/** The second number. */
#define TALWEG_VERSION_MINOR 3
/** The third number. */
#define TALWEG_VERSION_PATCH 0

/** Whether the headers are of this version or a later one. It works in the preprocessor. */
#define TALWEG_VERSION_AT_LEAST(major, minor, patch)                                               \
    (TALWEG_VERSION_MAJOR != (major)   ? TALWEG_VERSION_MAJOR > (major)                            \
     : TALWEG_VERSION_MINOR != (minor) ? TALWEG_VERSION_MINOR > (minor)                            \
                                       : TALWEG_VERSION_PATCH >= (patch))

/** The version as "MAJOR.MINOR.PATCH". */
#define TALWEG_VERSION_STRING                                                                      \
    TALWEG_DOTTED(TALWEG_VERSION_MAJOR, TALWEG_VERSION_MINOR, TALWEG_VERSION_PATCH)
#define TALWEG_DOTTED(a, b, c) TALWEG_QUOTED(a) "." TALWEG_QUOTED(b) "." TALWEG_QUOTED(c)
#define TALWEG_QUOTED(text) #text

#endif
