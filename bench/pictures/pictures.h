#ifndef BENCH_PICTURES_H
#define BENCH_PICTURES_H

#include "harness/session.h"

/* The session's results as bars: all of a few, and the headline ones of many. */
bool draw_chart(const bench_session *session, const char *path);

/* The paths that the library's rules take down one ill-conditioned valley. */
bool draw_valley(talweg_device *device, const char *path);

#endif
