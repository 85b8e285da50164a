# Sets talweg_version from the header that states it, and talweg_soversion to the part of it that
# names the ABI.
set(header ${CMAKE_CURRENT_LIST_DIR}/../include/talweg/version.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(STRINGS ${header} talweg_version REGEX "^#define TALWEG_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM talweg_version REPLACE ".* " "")
list(JOIN talweg_version . talweg_version)
string(REGEX MATCH "^(0\\.)?[0-9]+" talweg_soversion ${talweg_version})
