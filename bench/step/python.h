/* The one Python process, running pytorch.py, that takes PyTorch's steps. */
#ifndef BENCH_PYTHON_H
#define BENCH_PYTHON_H

#include "harness/session.h"

/* Starts it, the first time. False, after one remark, if PyTorch cannot run on this device. */
bool start_python(const bench_session *session);
/* Takes over `request`, and waits for the reply, which the caller releases. */
bool ask_python(json_t **reply, json_t *request);
void stop_python(void);

/* NULL unless it has started. */
const char *torch_version(void);

#endif
