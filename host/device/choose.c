/* Lists the devices of all platforms, and picks one by a selector. */
#include <stdlib.h>
#include <string.h>

#include "base/spec.h"
#include "device/cards.h"

enum {
    NO_PLATFORM = -1001, /* CL_PLATFORM_NOT_FOUND_KHR, which Apple's headers lack */
    MAX_PLATFORMS = 16,
    MAX_DEVICES = 64
};

typedef struct {
    size_t count;
    tw_device_info devices[MAX_DEVICES];
    talweg_status failure; /* of the last driver that was skipped */
    char skipped[512];     /* which those were and why, as the end of a message */
} device_list;

static talweg_status find_flaw(const char **out, cl_device_id id)
{
    cl_bool available, has_compiler;
    char language[256];
    TW_TRY(TW_CL(clGetDeviceInfo, id, CL_DEVICE_AVAILABLE, sizeof available, &available, NULL));
    TW_TRY(TW_CL(clGetDeviceInfo, id, CL_DEVICE_COMPILER_AVAILABLE, sizeof has_compiler,
                 &has_compiler, NULL));
    TW_TRY(TW_CL(clGetDeviceInfo, id, CL_DEVICE_OPENCL_C_VERSION, sizeof language, language, NULL));
    /* The standard fixes the form: "OpenCL C major.minor", and then the vendor's words. */
    const bool too_old = strncmp(language, "OpenCL C 1.2", strlen("OpenCL C 1.2")) < 0;
    *out = !available      ? "is unavailable"
           : !has_compiler ? "has no compiler"
           : too_old       ? "lacks OpenCL C 1.2"
                           : NULL;
    return TALWEG_OK;
}

talweg_status tw_device_query(tw_device_info *out, cl_device_id id)
{
    *out = (tw_device_info){.id = id};
    cl_platform_id platform;
    const struct {
        cl_device_info key;
        void *value;
        size_t size;
    } queries[] = {
        {CL_DEVICE_PLATFORM, &platform, sizeof(cl_platform_id)},
        {CL_DEVICE_TYPE, &out->type, sizeof out->type},
        {CL_DEVICE_NAME, out->name, sizeof out->name},
        {CL_DEVICE_VENDOR_ID, &out->vendor, sizeof out->vendor},
        {CL_DEVICE_MAX_COMPUTE_UNITS, &out->compute_units, sizeof out->compute_units},
        {CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT, &out->native_width, sizeof out->native_width},
        {CL_DEVICE_HOST_UNIFIED_MEMORY, &out->shares_host_memory, sizeof out->shares_host_memory},
        {CL_DEVICE_DOUBLE_FP_CONFIG, &out->fp64, sizeof out->fp64},
        {CL_DEVICE_GLOBAL_MEM_SIZE, &out->memory, sizeof out->memory},
        {CL_DEVICE_MAX_MEM_ALLOC_SIZE, &out->max_allocation, sizeof out->max_allocation},
        {CL_DEVICE_LOCAL_MEM_SIZE, &out->local_memory, sizeof out->local_memory},
        {CL_DEVICE_MAX_WORK_GROUP_SIZE, &out->max_group_size, sizeof out->max_group_size},
    };
    for (size_t i = 0; i < TW_COUNT(queries); i++)
        TW_TRY(TW_CL(clGetDeviceInfo, id, queries[i].key, queries[i].size, queries[i].value, NULL));
    TW_TRY(find_flaw(&out->flaw, id));
    return TW_CL(clGetPlatformInfo, platform, CL_PLATFORM_NAME, sizeof out->platform, out->platform,
                 NULL);
}

/* One broken driver must not hide the devices of the others. */
static void skip(device_list *list, cl_platform_id platform, talweg_status failure)
{
    char name[128] = "";
    clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof name, name, NULL);
    const size_t used = strlen(list->skipped);
    snprintf(list->skipped + used, sizeof list->skipped - used, "; on the platform \"%s\", %s",
             name, talweg_last_error());
    list->failure = failure;
}

static void list_platform(device_list *list, cl_platform_id platform)
{
    cl_device_id ids[MAX_DEVICES];
    cl_uint count = 0;
    const cl_int code = clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MAX_DEVICES, ids, &count);
    if (code != CL_SUCCESS && code != CL_DEVICE_NOT_FOUND)
        skip(list, platform, tw_cl_status(code, "clGetDeviceIDs"));
    for (cl_uint i = 0; code == CL_SUCCESS && i < tw_min(count, MAX_DEVICES); i++) {
        tw_device_info device;
        const talweg_status status = tw_device_query(&device, ids[i]);
        if (status != TALWEG_OK)
            skip(list, platform, status);
        else if (list->count < MAX_DEVICES)
            list->devices[list->count++] = device;
    }
}

/* Ends the message of a failure with a line for each card that is missing from the list. */
static talweg_status with_advice(talweg_status failure, const device_list *list)
{
    char message[TW_MESSAGE_SIZE], advice[TW_MESSAGE_SIZE];
    snprintf(message, sizeof message, "%s", talweg_last_error());
    tw_advise_on_cards(advice, sizeof advice, list->devices, list->count);
    return TW_FAIL(failure, "%s%s%s", message, *advice ? "\n" : "", advice);
}

static talweg_status list_platforms(device_list *list)
{
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = 0;
    const cl_int code = clGetPlatformIDs(MAX_PLATFORMS, platforms, &count);
    if (code != NO_PLATFORM)
        TW_TRY(tw_cl_status(code, "clGetPlatformIDs"));
    for (cl_uint i = 0; i < count && i < MAX_PLATFORMS; i++)
        list_platform(list, platforms[i]);
    if (list->count == 0 && list->failure != TALWEG_OK)
        return TW_FAIL(list->failure, "no OpenCL device was found%s", list->skipped);
    if (list->count == 0)
        return TW_FAIL(TALWEG_NO_DEVICE, "no OpenCL %s was found; %s",
                       count ? "device" : "platform", tw_driver_advice);
    return TALWEG_OK;
}

/* PoCL sets its devices up when first asked, and crashes a thread that asks in the meantime. */
static talweg_status list_devices(device_list *list)
{
    static tw_mutex turn = TW_UNLOCKED;
    *list = (device_list){0};
    tw_lock(&turn);
    const talweg_status status = list_platforms(list);
    tw_unlock(&turn);
    return status == TALWEG_OK ? status : with_advice(status, list);
}

static const char *kind_of(const tw_device_info *device)
{
    if (device->type & CL_DEVICE_TYPE_GPU)
        return "gpu";
    return device->type & CL_DEVICE_TYPE_CPU ? "cpu" : "accelerator";
}

typedef struct {
    char text[64];
} remark;

static remark flaw_of(const tw_device_info *device)
{
    remark out = {""};
    if (device->flaw)
        snprintf(out.text, sizeof out.text, " which %s", device->flaw);
    return out;
}

/* A card with its own memory, then a built-in GPU, then anything else. */
static int rank_of(const tw_device_info *device)
{
    return device->type & CL_DEVICE_TYPE_GPU ? 2 - (int)device->shares_host_memory : 0;
}

/* Only a CPU uses host arrays in place wherever they lie. Intel's built-in GPU copies those that
 * are not aligned to 64 bytes at every step, and a card copies all of them over its bus. */
static int nearness_to_host(const tw_device_info *device)
{
    return device->type & CL_DEVICE_TYPE_CPU ? 2 : (int)device->shares_host_memory;
}

static bool is_better(const tw_device_info *a, const tw_device_info *b, bool for_host)
{
    if (for_host && nearness_to_host(a) != nearness_to_host(b))
        return nearness_to_host(a) > nearness_to_host(b);
    return rank_of(a) != rank_of(b) ? rank_of(a) > rank_of(b) : a->memory > b->memory;
}

static bool contains(const char *text, const char *part)
{
    const int length = (int)strlen(part);
    for (int left = (int)strlen(text); left >= length; left--, text++)
        if (tw_word_is((tw_word){text, length}, part))
            return true;
    return false;
}

static bool matches(const tw_device_info *device, size_t index, const char *selector)
{
    const tw_word word = tw_word_of(selector);
    if (device->flaw)
        return false;
    if (tw_means(word, tw_word_of("fp64")))
        return device->fp64;
    if (tw_word_is(word, "gpu"))
        return device->type & CL_DEVICE_TYPE_GPU;
    if (tw_word_is(word, "cpu"))
        return device->type & CL_DEVICE_TYPE_CPU;
    /* Three digits or more are a model number, as in "4090". */
    if (word.length > 0 && word.length < 3 && strspn(selector, "0123456789") == strlen(selector))
        return strtoul(selector, NULL, 10) == index;
    return contains(device->name, selector) || contains(device->platform, selector);
}

static void trim(char *out, size_t size, const char *text)
{
    static const char spaces[] = " \t\r\n";
    snprintf(out, size, "%s", text + strspn(text, spaces));
    for (size_t length = strlen(out); length && strchr(spaces, out[length - 1]); length--)
        out[length - 1] = '\0';
}

typedef struct {
    char selector[256];
    bool for_host; /* it began with "host" */
    bool from_environment;
} request;

static request parse(const char *selector, bool from_environment)
{
    request out = {.from_environment = from_environment};
    const char *text = selector ? selector : "", *rest;
    out.for_host = tw_word_is(tw_spec_name(text, &rest), "host");
    trim(out.selector, sizeof out.selector, out.for_host ? rest : text);
    return out;
}

/* NULL and "host" ask for a default, which the user may replace. */
static request request_of(const char *selector)
{
    const request given = parse(selector, false), named = parse(getenv("TALWEG_DEVICE"), true);
    return (!selector || given.for_host) && (*named.selector || named.for_host) ? named : given;
}

/* Another platform may show the same card again. */
static const tw_device_info *take_turn(const device_list *list, const tw_device_info *best,
                                       const char *selector, size_t turn)
{
    const tw_device_info *peers[MAX_DEVICES] = {best};
    size_t count = 1;
    for (size_t i = 0; i < list->count; i++) {
        const tw_device_info *device = &list->devices[i];
        if (device != best && matches(device, i, selector) && rank_of(device) == rank_of(best) &&
            strcmp(device->platform, best->platform) == 0)
            peers[count++] = device;
    }
    return peers[turn % count];
}

talweg_status tw_device_choose(tw_device_info *out, const char *selector, size_t turn)
{
    const request asked = request_of(selector);
    const char *wanted = asked.selector;

    device_list list;
    TW_TRY(list_devices(&list));
    const tw_device_info *best = NULL;
    for (size_t i = 0; i < list.count; i++)
        if (matches(&list.devices[i], i, wanted) &&
            (!best || is_better(&list.devices[i], best, asked.for_host)))
            best = &list.devices[i];
    if (best) {
        *out = *take_turn(&list, best, wanted, turn);
        return TALWEG_OK;
    }
    if (!*wanted)
        tw_set_error("no OpenCL device can be used; install another driver. There are:");
    else
        tw_set_error("no OpenCL device matches %s\"%s\"; install its driver, or choose from:",
                     asked.from_environment ? "TALWEG_DEVICE=" : "", wanted);
    for (size_t i = 0; i < list.count; i++)
        tw_append_error("%s %zu: %s (%s)%s", i ? "," : "", i, list.devices[i].name,
                        kind_of(&list.devices[i]), flaw_of(&list.devices[i]).text);
    tw_append_error("%s", list.skipped);
    return with_advice(TALWEG_NO_DEVICE, &list);
}

talweg_status talweg_device_count(size_t *out)
{
    TW_REQUIRE(out);
    device_list list;
    TW_TRY(list_devices(&list));
    *out = list.count;
    return TALWEG_OK;
}

talweg_status talweg_device_advice(char *out, size_t size)
{
    TW_REQUIRE(out);
    device_list list;
    TW_TRY(list_devices(&list));
    if (size > 0)
        tw_advise_on_cards(out, size, list.devices, list.count);
    return TALWEG_OK;
}

talweg_status talweg_device_describe(char *out, size_t size, size_t index)
{
    TW_REQUIRE(out);
    device_list list;
    TW_TRY(list_devices(&list));
    if (index >= list.count)
        return TW_FAIL(TALWEG_NO_DEVICE, "there is no device %zu; the last is %zu", index,
                       list.count - 1);
    const tw_device_info *device = &list.devices[index];
    snprintf(out, size, "%s (%s, %s, %s)%s", device->name, kind_of(device),
             tw_format_bytes(device->memory).text, device->platform, flaw_of(device).text);
    return TALWEG_OK;
}
