/* The version of these headers; talweg_version() gives that of the library. CMake and the Python
 * package read their version from here. Before 1.0, a new minor version may change the ABI. */
#ifndef TALWEG_VERSION_H
#define TALWEG_VERSION_H

#define TALWEG_VERSION_MAJOR 0
#define TALWEG_VERSION_MINOR 2
#define TALWEG_VERSION_PATCH 0

/* For #if. */
#define TALWEG_VERSION_AT_LEAST(major, minor, patch)                                               \
    (TALWEG_VERSION_MAJOR != (major)   ? TALWEG_VERSION_MAJOR > (major)                            \
     : TALWEG_VERSION_MINOR != (minor) ? TALWEG_VERSION_MINOR > (minor)                            \
                                       : TALWEG_VERSION_PATCH >= (patch))

/* "MAJOR.MINOR.PATCH" */
#define TALWEG_VERSION_STRING                                                                      \
    TALWEG_DOTTED(TALWEG_VERSION_MAJOR, TALWEG_VERSION_MINOR, TALWEG_VERSION_PATCH)
#define TALWEG_DOTTED(a, b, c) TALWEG_QUOTED(a) "." TALWEG_QUOTED(b) "." TALWEG_QUOTED(c)
#define TALWEG_QUOTED(text) #text

#endif
