/* A tile's roles as fp32 vectors, whatever their storage format. `role` is always a constant, so
 * each call compiles to the code of one format. */

#define PREFETCH_BYTES 2048
#define FORMAT_OF(role) ((uint)(ROLE_FORMATS >> FORMAT_BITS * (role)) % FORMAT_COUNT)
#define IS_RELATIVE(role) ((RELATIVE_ROLES & ROLE_BIT(role)) != 0)
#define IS_Q8(format) ((format) == FORMAT_Q8 || (format) == FORMAT_Q8_NONNEGATIVE)

INLINE ulong place(const Tile *tile, uint role, uint i)
{
    return tile->tensor.offsets[SPACE_OF(role)] + i;
}

INLINE uvec load_32(const Tile *tile, uint role, uint i)
{
    return load_uint((global uint *)tile->roles[role] + place(tile, role, i), is_loose(tile, role),
                     lanes_at(tile, i));
}

INLINE void store_32(const Tile *tile, uint role, uint i, uvec bits)
{
    store_uint((global uint *)tile->roles[role] + place(tile, role, i), is_loose(tile, role),
               lanes_at(tile, i), bits);
}

INLINE svec load_16(const Tile *tile, uint role, uint i)
{
    return load_ushort((global ushort *)tile->roles[role] + place(tile, role, i),
                       is_loose(tile, role), lanes_at(tile, i));
}

INLINE void store_16(const Tile *tile, uint role, uint i, svec bits)
{
    store_ushort((global ushort *)tile->roles[role] + place(tile, role, i), is_loose(tile, role),
                 lanes_at(tile, i), bits);
}

/* With q8 state, a vector is exactly one block. */
INLINE global WIDE(uchar) * q8_codes(const Tile *tile, uint role, uint i)
{
    return (global WIDE(uchar) *)(tile->roles[role] + place(tile, role, i));
}

/* A compiler for NVIDIA moves at most four lanes at once, and sees through a mere cast. */
INLINE WIDE(uchar) load_codes(const Tile *tile, uint role, uint i)
{
#if GPU && WIDTH == 16
    const uint4 words = *(global uint4 *)q8_codes(tile, role, i);
    return convert_uchar16(words.xxxxyyyyzzzzwwww >> as_uvec(IN_ORDER % 4 * 8));
#else
    return *q8_codes(tile, role, i);
#endif
}

INLINE void store_codes(const Tile *tile, uint role, uint i, WIDE(uchar) codes)
{
#if GPU && WIDTH == 16
    const lanes_of_uint placed = {convert_uint16(codes) << as_uvec(IN_ORDER % 4 * 8)};
#define WORD(k) (placed.lane[k] | placed.lane[k + 1] | placed.lane[k + 2] | placed.lane[k + 3])
    *(global uint4 *)q8_codes(tile, role, i) = (uint4)(WORD(0), WORD(4), WORD(8), WORD(12));
#undef WORD
#else
    *q8_codes(tile, role, i) = codes;
#endif
}

INLINE global ushort *q8_base(const Tile *tile, uint role, uint i)
{
    return (global ushort *)(tile->roles[role] + tile->state_capacity) +
           place(tile, role, i) / Q8_BLOCK;
}

/* A CPU's window of instructions spans too few turns of a step's loop to keep memory busy. */
INLINE void fetch_ahead(const Tile *tile, uint role, uint i)
{
#if HAS_CACHE_HINTS
    const uint format = FORMAT_OF(role), size = format == FORMAT_F32 ? 4 : IS_Q8(format) ? 1 : 2;
    const uint ahead = tile->is_row ? 0 : PREFETCH_BYTES; /* a row's caller looks ahead itself */
    if (has(tile, role))
        __builtin_prefetch(tile->roles[role] + place(tile, role, i) * size + ahead);
#endif
}

INLINE vec load(const Tile *tile, uint role, uint i)
{
    const uint format = FORMAT_OF(role);
    if (IS_Q8(format))
        return from_q8(load_codes(tile, role, i), *q8_base(tile, role, i), format);
    if (format == FORMAT_BF16)
        return from_bf16(load_16(tile, role, i));
    if (format == FORMAT_F16)
        return from_f16(load_16(tile, role, i));
    return as_vec(load_32(tile, role, i));
}

INLINE void store_nearest(const Tile *tile, uint role, uint i, vec x)
{
    if (FORMAT_OF(role) == FORMAT_F32)
        store_32(tile, role, i, as_uvec(x));
    else
        store_16(tile, role, i, FORMAT_OF(role) == FORMAT_BF16 ? to_bf16(x) : to_f16(x));
}

/* For an fp32 role that is only written: a CPU would first read each line into its cache. */
INLINE void store_past_cache(const Tile *tile, uint role, uint i, vec x)
{
#if HAS_CACHE_HINTS
    __builtin_nontemporal_store(
        x, (global vec *)((global float *)tile->roles[role] + place(tile, role, i)));
#else
    store_nearest(tile, role, i, x);
#endif
}

/* Rounds at random, so that changes below the format's precision still add up. */
INLINE void store(const Tile *tile, uint role, uint i, vec x, Noise noise)
{
    const uint format = FORMAT_OF(role);
    const uvec bits = random_bits(noise, role);
    if (IS_Q8(format)) {
        ushort base;
        store_codes(tile, role, i, to_q8(x, &base, format, bits));
        *q8_base(tile, role, i) = base;
    } else if (format == FORMAT_BF16) {
        store_16(tile, role, i, to_bf16_randomly(x, bits));
    } else if (format == FORMAT_F16) {
        store_16(tile, role, i, to_f16_randomly(x, bits));
    } else {
        store_32(tile, role, i, as_uvec(x));
    }
}

/* The parameters, with whatever precision their master adds. */
INLINE vec with_master(const Tile *tile, uint i, vec visible)
{
    if (!has(tile, ROLE_MASTER))
        return visible;
    if (FORMAT_OF(ROLE_MASTER) == FORMAT_LOW_HALF)
        return join_halves(visible, load_16(tile, ROLE_MASTER, i));
    /* Where the two disagree, the caller has overwritten the parameter. */
    const vec master = load(tile, ROLE_MASTER, i);
    return from_f16(to_f16(master)) == visible ? master : visible;
}

INLINE vec load_param(const Tile *tile, uint i)
{
    return with_master(tile, i, load(tile, ROLE_PARAM, i));
}

INLINE bool keeps_fp32(const Tile *tile)
{
    return FORMAT_OF(ROLE_PARAM) == FORMAT_F32 || has(tile, ROLE_MASTER);
}

/* What load_param will give after store_param. */
INLINE vec param_as_stored(const Tile *tile, vec x, Noise noise)
{
    if (keeps_fp32(tile))
        return x;
    const uvec bits = random_bits(noise, ROLE_PARAM);
    return FORMAT_OF(ROLE_PARAM) == FORMAT_BF16 ? from_bf16(to_bf16_randomly(x, bits))
                                                : from_f16(to_f16_randomly(x, bits));
}

INLINE void store_param(const Tile *tile, uint i, vec x, Noise noise)
{
    if (!has(tile, ROLE_MASTER)) {
        store(tile, ROLE_PARAM, i, x, noise);
        return;
    }
    store_nearest(tile, ROLE_PARAM, i, x);
    if (FORMAT_OF(ROLE_MASTER) == FORMAT_LOW_HALF)
        store_16(tile, ROLE_MASTER, i, low_half(x));
    else
        store_nearest(tile, ROLE_MASTER, i, x);
}

INLINE void clear_gradient(const Tile *tile)
{
    if (is_present(tile, ROLE_GRAD))
        FOR_EACH_VECTOR (i, tile)
            store_nearest(tile, ROLE_GRAD, i, 0);
}
