#include "device/profile.h"

#include <stdlib.h>

#include "base/spec.h"
#include "device/device.h"

/* Neighbouring work-items read neighbouring 16-byte vectors. */
static const tw_profile gpu_profile = {.gpu = true, .width = 4, .group_size = 256, .vectors = 4};
/* One work-item runs down a long stretch, which is what a CPU's prefetcher follows. */
static const tw_profile cpu_profile = {.width = 16, .group_size = 1, .vectors = 1024};

enum {
    WIDTH,
    GROUP_SIZE,
    VECTORS
};

static const talweg_option tuning_options[] = {
    [WIDTH] = {.name = "width", .kind = TALWEG_INTEGER, .range = "[4, 16]"},
    [GROUP_SIZE] = {.name = "group_size", .kind = TALWEG_INTEGER, .range = "[1, 256]"},
    [VECTORS] = {.name = "vectors", .kind = TALWEG_INTEGER, .range = "[1, 16384]"},
    {0},
};

static talweg_status override(unsigned *field, const tw_spec *spec, int index)
{
    if (!spec->given[index])
        return TALWEG_OK;
    *field = (unsigned)spec->values[index];
    if (*field & (*field - 1))
        return TW_FAIL(TALWEG_INVALID, "tuning: %s cannot be %u; give a power of two",
                       tuning_options[index].name, *field);
    return TALWEG_OK;
}

talweg_status talweg_device_tune(talweg_device *device, const char *tuning)
{
    TW_REQUIRE(device);
    TW_REQUIRE(tuning);
    const char *options;
    const tw_word name = tw_spec_name(tuning, &options);
    tw_profile profile = device->profile;
    if (tw_word_is(name, "gpu"))
        profile = gpu_profile;
    else if (tw_word_is(name, "cpu"))
        profile = cpu_profile;
    else if (name.length)
        return TW_FAIL(TALWEG_INVALID, "tuning: unknown profile \"%.*s\" (profiles: gpu, cpu)",
                       name.length, name.start);

    tw_spec spec = {.owner = "tuning"};
    tw_spec_add(&spec, tuning_options);
    TW_TRY(tw_spec_parse(&spec, options));
    TW_TRY(override(&profile.width, &spec, WIDTH));
    TW_TRY(override(&profile.group_size, &spec, GROUP_SIZE));
    TW_TRY(override(&profile.vectors, &spec, VECTORS));
    while (profile.group_size > device->info.max_group_size)
        profile.group_size /= 2;

    device->profile = profile;
    snprintf(device->tuning, sizeof device->tuning, "%s width=%u group_size=%u vectors=%u",
             profile.gpu ? "gpu" : "cpu", profile.width, profile.group_size, profile.vectors);
    return TALWEG_OK;
}

const char *talweg_device_tuning(const talweg_device *device)
{
    return device ? device->tuning : "";
}

talweg_status tw_profile_choose(talweg_device *device)
{
    device->profile = device->info.type & CL_DEVICE_TYPE_GPU ? gpu_profile : cpu_profile;
    const char *forced = getenv("TALWEG_PROFILE");
    return tw_about(talweg_device_tune(device, forced ? forced : ""), "TALWEG_PROFILE");
}

tw_profile_macros tw_macros_of(tw_profile profile)
{
    tw_profile_macros out;
    snprintf(out.text, sizeof out.text,
             "#define GPU %d\n#define WIDTH %u\n#define GROUP_SIZE %u\n#define TILE_SIZE %zuU\n",
             profile.gpu, profile.width, profile.group_size, tw_tile_size(profile));
    return out;
}
