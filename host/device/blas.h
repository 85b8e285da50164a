/* CLBlast, for matrix products and triangular solves. */
#ifndef TW_DEVICE_BLAS_H
#define TW_DEVICE_BLAS_H

#include "device/device.h"

#include <clblast_c.h>

talweg_status tw_blas_status(CLBlastStatusCode code, const char *call);

/* Calls a CLBlast routine: TW_TRY(TW_BLAS(CLBlastSgemm, ...)). */
#define TW_BLAS(function, ...) tw_blas_status(function(__VA_ARGS__), #function)

#endif
