/* Launch profiles: how a kernel's work-items walk memory on this kind of device. */
#ifndef TW_DEVICE_PROFILE_H
#define TW_DEVICE_PROFILE_H

#include <talweg/talweg.h>

typedef struct {
    bool gpu;
    unsigned width;      /* floats in a vector: 4, 8 or 16 */
    unsigned group_size; /* work-items in a work-group, a power of two */
    unsigned vectors;    /* vectors for each work-item */
} tw_profile;

/* By the device's type, then TALWEG_PROFILE, which takes what talweg_device_tune takes. */
talweg_status tw_profile_choose(talweg_device *device);

typedef struct {
    char text[112];
} tw_profile_macros;

/* The part of kernels/config.h that follows from the profile. */
tw_profile_macros tw_macros_of(tw_profile profile);

/* The elements that one work-group covers. */
static inline size_t tw_tile_size(tw_profile profile)
{
    return (size_t)profile.width * profile.group_size * profile.vectors;
}

#endif
