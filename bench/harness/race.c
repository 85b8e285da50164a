#include "harness/race.h"

#include <assert.h>

enum {
    ROUNDS = 31,
    QUICK_ROUNDS = 5,
    LEAST_TURNS = 3,
    MOST_STEPS = 2000 /* in a turn */
};

/* A turn is long beside the wait that ends it, and short beside changes in the machine's load. */
static const double turn_seconds = 0.01;
/* A contender that would take longer over a race sits out some of its rounds. */
static const double contender_seconds = 1;

typedef struct {
    size_t steps;
    size_t turns;
    double launches;
    double seconds[ROUNDS]; /* of one step, in each turn */
} bench_timing;

bool admits(bench_race *race, const char *name, double bytes)
{
    const bench_session *session = race->session;
    if (race->abandoned || (race->count > 0 && session->with && !is_listed(name, session->with)))
        return false;
    for (size_t i = 0; i < race->count; i++)
        bytes += race->contenders[i].memory;
    /* A CPU's memory is also everyone else's. */
    if (bytes <= (session->on_gpu ? 0.8 : 0.6) * (double)session->memory)
        return true;
    race->abandoned = race->count == 0;
    REMARK("%s: no room for %s in the device's memory", race->name, name);
    return false;
}

bench_contender *enter(bench_race *race, bench_contender entrant)
{
    assert(race->count < MAX_CONTENDERS);
    race->contenders[race->count] = entrant;
    return &race->contenders[race->count++];
}

static int compare_doubles(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double quantile(double *values, size_t count, double share)
{
    qsort(values, count, sizeof *values, compare_doubles);
    const double place = share * (double)(count - 1);
    const double below = values[(size_t)floor(place)], above = values[(size_t)ceil(place)];
    return below + (place - floor(place)) * (above - below);
}

static bool take_turn(bench_timing *timing, const bench_contender *contender)
{
    const size_t launches = launches_so_far();
    double seconds;
    TRY(contender->run(&seconds, contender->state, timing->steps));
    timing->seconds[timing->turns++] = seconds / (double)timing->steps;
    timing->launches = (double)(launches_so_far() - launches) / (double)timing->steps;
    return true;
}

/* Its check has compiled it and faulted its pages in. These turns find the steps for a turn. */
static bool warm_up(bench_timing *timing, const bench_contender *contender)
{
    const double most = contender->most_steps ? (double)contender->most_steps : MOST_STEPS;
    const size_t period = contender->period ? contender->period : 1;
    *timing = (bench_timing){.steps = period};
    for (int i = 0; i < 3 && timing->seconds[0] < contender_seconds / LEAST_TURNS; i++) {
        TRY(take_turn(timing, contender));
        timing->steps =
            period * (size_t)ceil(fmin(turn_seconds / timing->seconds[0], most) / (double)period);
        timing->turns = 0;
    }
    return true;
}

static double seconds_at(const bench_timing *timing, double share)
{
    bench_timing sorted = *timing;
    return quantile(sorted.seconds, sorted.turns, share);
}

/* The median over turns that were taken at about the same time, which cancels slow drift. */
static double time_ratio(const bench_timing *timing, const bench_timing *other)
{
    const size_t pairs = timing->turns < other->turns ? timing->turns : other->turns;
    double ratios[ROUNDS];
    for (size_t i = 0; i < pairs; i++)
        ratios[i] =
            timing->seconds[i * timing->turns / pairs] / other->seconds[i * other->turns / pairs];
    return quantile(ratios, pairs, 0.5);
}

bool time_alone(double *seconds, const bench_contender *contender)
{
    bench_timing timing;
    TRY(warm_up(&timing, contender));
    while (timing.turns < LEAST_TURNS)
        TRY(take_turn(&timing, contender));
    *seconds = seconds_at(&timing, 0.5);
    return true;
}

static json_t *known(double value)
{
    return value > 0 && isfinite(value) ? json_real(value) : json_null();
}

static json_t *summarise(const bench_race *race, const bench_timing *timings, size_t index)
{
    const bench_contender *contender = &race->contenders[index];
    const bench_timing *timing = &timings[index];
    double share = NAN;
    for (size_t i = 0; i < race->count; i++)
        if (is_named(race->contenders[i].name, "stream"))
            share =
                contender->traffic / race->contenders[i].traffic * time_ratio(&timings[i], timing);

    const double median = seconds_at(timing, 0.5);
    const double spread = seconds_at(timing, 0.75) - seconds_at(timing, 0.25);
    /* clang-format off */
    return json_pack("{ss ss sI sf sf so so so so sf}",
        "name", contender->name,
        "form", contender->form,
        "turns", (json_int_t)timing->turns,
        "seconds", median,
        "spread", spread / median,
        "gb_per_second", known(contender->traffic / median / 1e9),
        "share_of_stream", known(share),
        "launches", known(timing->launches),
        "bytes_per_parameter", known(contender->memory / (double)race->elements),
        "time_over_talweg", time_ratio(timing, &timings[0]));
    /* clang-format on */
}

static bool time_race(const bench_race *race)
{
    const bench_session *session = race->session;
    const size_t rounds = session->quick ? QUICK_ROUNDS : ROUNDS;
    const double least = race->least_turns ? (double)race->least_turns : LEAST_TURNS;
    bench_timing timings[MAX_CONTENDERS];
    size_t turns[MAX_CONTENDERS];
    for (size_t i = 0; i < race->count; i++) {
        TRY(warm_up(&timings[i], &race->contenders[i]));
        const double fitting = contender_seconds / timings[i].seconds[0] / (double)timings[i].steps;
        turns[i] = (size_t)fmax(least, fmin(fitting, (double)rounds));
    }
    for (size_t round = 0; round < rounds; round++)
        for (size_t place = 0; place < race->count; place++) {
            const size_t i = (round + place) % race->count;
            if (timings[i].turns * rounds < (round + 1) * turns[i])
                TRY(take_turn(&timings[i], &race->contenders[i]));
        }

    json_t *contenders = json_array();
    for (size_t i = 0; i < race->count; i++)
        json_array_append_new(contenders, summarise(race, timings, i));
    json_t *result = json_pack("{ss ss sI so}", "name", race->name, "about", race->about,
                               "elements", (json_int_t)race->elements, "contenders", contenders);
    TRY(json_array_append_new(session->results, result) == 0 || FAIL("out of memory"));
    print_result(session, result);
    return true;
}

void run_race(bench_race *race, bool opened)
{
    if (!opened || (race->count > 0 && !time_race(race))) {
        complain("the workload %s has no result", race->name);
        race->session->failures++;
    }
    close_race(race);
}

void close_race(bench_race *race)
{
    while (race->count > 0) {
        const bench_contender *contender = &race->contenders[--race->count];
        if (contender->close)
            contender->close(contender->state);
    }
}
