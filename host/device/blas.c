/* Settings for CLBlast, which a caller's own products may run on. */
#include "device/device.h"

#ifndef TW_WITH_CLBLAST
talweg_status talweg_tune_clblast(talweg_device *device)
{
    TW_REQUIRE(device);
    return TW_FAIL(TALWEG_INVALID, "this Talweg was built without CLBlast; install CLBlast, and "
                                   "build Talweg again with -DTALWEG_CLBLAST=ON");
}
#else
#include <clblast_c.h>

enum {
    MAX_SETTINGS = 16,
    AVX512_BYTES = 64
};

static talweg_status blas_status(CLBlastStatusCode code, const char *call)
{
    /* CLBlast passes OpenCL's codes on, and numbers its own from -1007 down. */
    if (code > CLBlastInsufficientMemoryY)
        return tw_cl_status(code, call);
    tw_set_error("%s failed with CLBlast error %d", call, code);
    if (code == CLBlastNoDoublePrecision)
        tw_append_error(": the device has no fp64; use fp32 or another device");
    else
        tw_append_error(" (see CLBlastStatusCode in clblast_c.h)");
    return TALWEG_DEVICE_ERROR;
}

/* The settings of one of CLBlast's kernels, which end at a NULL name. */
typedef struct {
    const char *kernel;
    struct {
        const char *name;
        size_t value;
    } settings[MAX_SETTINGS + 1];
} tuning;

static talweg_status override(cl_device_id id, CLBlastPrecision precision, const tuning *row)
{
    const char *names[MAX_SETTINGS];
    size_t values[MAX_SETTINGS];
    size_t count = 0;
    for (; row->settings[count].name; count++) {
        names[count] = row->settings[count].name;
        values[count] = row->settings[count].value;
    }
    return blas_status(CLBlastOverrideParameters(id, row->kernel, precision, count, names, values),
                       "CLBlastOverrideParameters");
}

/* A work-item keeps a block of the product in half of the processor's vector registers: two
 * vectors by eight columns where there are 32 registers, and by four where there are 16. The
 * kernels around it are not unrolled, which halves the time that the first product compiles.
 * Batched products read past their padding unless KWG is a multiple of VWM. */
static talweg_status tune_gemm(cl_device_id id, CLBlastPrecision precision, size_t vector_bytes)
{
    const size_t lanes = vector_bytes / (precision == CLBlastPrecisionDouble ? 8 : 4);
    const size_t columns = vector_bytes == AVX512_BYTES ? 8 : 4;
    const size_t items = 32 / columns;
    /* clang-format off */
    const tuning rows[] = {
        {"GemmRoutine", {{"XGEMM_MIN_INDIRECT_SIZE", 0}}},
        {"Xgemm", {{"MWG", 2 * lanes}, {"VWM", lanes}, {"MDIMA", 1}, {"MDIMC", 1},
                   {"NWG", 32}, {"VWN", columns}, {"NDIMB", items}, {"NDIMC", items},
                   {"KWG", lanes}, {"KWI", 1}, {"KREG", 1}, {"GEMMK", 0},
                   {"SA", 0}, {"SB", 0}, {"STRM", 0}, {"STRN", 0}}},
        {"XgemmDirect", {{"WGD", 1}, {"KWID", 1}, {"MDIMAD", 1}, {"MDIMCD", 1}, {"NDIMBD", 1},
                         {"NDIMCD", 1}, {"VWMD", 1}, {"VWND", 1}, {"PADA", 0}, {"PADB", 0}}},
        {"Copy", {{"COPY_DIMX", 16}, {"COPY_DIMY", 4}, {"COPY_VW", 1}, {"COPY_WPT", 1}}},
        {"Pad", {{"PAD_DIMX", 64}, {"PAD_DIMY", 4}, {"PAD_WPTX", 1}, {"PAD_WPTY", 1}}},
        {"Transpose", {{"TRA_DIM", 4}, {"TRA_WPT", 1}, {"TRA_PAD", 0}, {"TRA_SHUFFLE", 0}}},
        {"Padtranspose", {{"PADTRA_TILE", 16}, {"PADTRA_WPT", 1}, {"PADTRA_PAD", 0}}},
    };
    /* clang-format on */
    for (size_t i = 0; i < TW_COUNT(rows); i++)
        TW_TRY(override(id, precision, &rows[i]));
    return TALWEG_OK;
}

talweg_status talweg_tune_clblast(talweg_device *device)
{
    TW_REQUIRE(device);
    /* Oclgrind claims every type at once. */
    if (device->info.type & CL_DEVICE_TYPE_GPU || !(device->info.type & CL_DEVICE_TYPE_CPU))
        return TALWEG_OK;
    const size_t vector_bytes = device->info.native_width >= 16 ? AVX512_BYTES : AVX512_BYTES / 2;
    TW_TRY(tune_gemm(device->info.id, CLBlastPrecisionSingle, vector_bytes));
    return tune_gemm(device->info.id, CLBlastPrecisionDouble, vector_bytes);
}
#endif
