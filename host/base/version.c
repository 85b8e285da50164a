#include <talweg/talweg.h>

const char *talweg_version(void)
{
    return TALWEG_VERSION_STRING;
}
