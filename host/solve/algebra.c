#include "solve/algebra.h"

/* Not every driver takes a NULL buffer, so an absent vector is given as the target. */
static tw_term present(tw_term term, tw_buffer target)
{
    return term.vector.handle ? term : TW_TERM(0, target);
}

talweg_status tw_combine_scaled(tw_sums *out, const tw_space *space, tw_buffer target, int power,
                                tw_term a, tw_term b, tw_term probe)
{
    a = present(a, target);
    b = present(b, target);
    probe = present(probe, target);
    const cl_int4 powers = {{a.power, b.power, probe.power, power}};
    TW_TRY(TW_LAUNCH(space, TW_COMBINE, space->tiles, TW_TILES(space), TW_BUFFER(target),
                     TW_REAL(space, a.weight), TW_BUFFER(a.vector), TW_REAL(space, b.weight),
                     TW_BUFFER(b.vector), TW_REAL(space, probe.weight), TW_BUFFER(probe.vector),
                     TW_ARGUMENT(powers), TW_TRAITS(space)));
    if (!out)
        return TALWEG_OK;
    double row[4];
    TW_TRY(tw_space_collect(row, space, 3));
    *out = (tw_sums){row[0], row[1], row[2], row[3]};
    return TALWEG_OK;
}

talweg_status tw_combine(tw_sums *out, const tw_space *space, tw_buffer target, tw_term a,
                         tw_term b, tw_term probe)
{
    return tw_combine_scaled(out, space, target, 0, a, b, probe);
}

talweg_status tw_assign(const tw_space *space, tw_buffer target, tw_term a)
{
    return tw_combine(NULL, space, target, a, TW_NO_TERM, TW_NO_TERM);
}

talweg_status tw_survey(tw_sums *out, const tw_space *space, tw_buffer vector, tw_term probe)
{
    return tw_combine(out, space, vector, TW_TERM(1, vector), TW_NO_TERM, probe);
}

talweg_status tw_scatter(const tw_space *space, tw_buffer target, size_t begin, size_t end,
                         unsigned seed)
{
    return TW_LAUNCH(space, TW_SCATTER, space->size, TW_BUFFER(target), TW_ULONG(space->size),
                     TW_ULONG(begin), TW_ULONG(end), TW_UINT(seed), TW_REAL(space, 1));
}

talweg_status tw_spread_trait(tw_space *space, int trait)
{
    tw_trait *spread = &space->traits[trait];
    if (spread->varies)
        return TALWEG_OK;
    if (!spread->values.handle)
        TW_TRY(tw_vector_create(&spread->values, space));
    /* The padding needs valid bounds and a valid scale too, but must add nothing to the penalty. */
    const size_t count = trait == TW_L1 ? space->size : space->vectors * space->width;
    TW_TRY(TW_LAUNCH(space, TW_SCATTER, count, TW_BUFFER(spread->values), TW_ULONG(count),
                     TW_ULONG(0), TW_ULONG(count), TW_UINT(0), TW_REAL(space, spread->common)));
    spread->varies = true;
    return TALWEG_OK;
}
