#include <talweg/talweg.h>

const char *talweg_version(void)
{
    return TW_VERSION;
}
