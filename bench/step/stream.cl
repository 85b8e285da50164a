/* Moves bytes as fast as the device can. The host lists the arrays in EACH_ARRAY. */

#define PASTE_TOKENS(a, b) a##b
#define PASTE(a, b) PASTE_TOKENS(a, b)
#define WIDE(name) PASTE(name, WIDTH)

/* The library prefetches on a CPU, so its limit must too. */
#if defined __x86_64__ || defined __aarch64__
#define FETCH(name, type, reads, writes) __builtin_prefetch((global char *)(name + i) + 2048);
#else
#define FETCH(name, type, reads, writes)
#endif

#define ARGUMENT(name, type, reads, writes) , global WIDE(type) *restrict name
#define DECLARE(name, type, reads, writes) WIDE(type) name##_seen = 0;
#define LOAD(name, type, reads, writes) const WIDE(type) name##_value = reads ? name[i] : (type)0;
#define STORE(name, type, reads, writes)                                                           \
    if (writes)                                                                                    \
        name[i] = name##_value + (type)1;                                                          \
    else                                                                                           \
        name##_seen |= name##_value;
/* No array holds `absent`, but the compiler cannot know, so it keeps every load. */
#define KEEP(name, type, reads, writes)                                                            \
    if (!writes && all(name##_seen == (type)absent))                                               \
        name[0] = 0;

kernel void stream(uint count, uint tile, uint absent EACH_ARRAY(ARGUMENT))
{
    EACH_ARRAY(DECLARE)
    const uint begin = get_group_id(0) * tile, end = min(begin + tile, count);
    for (uint i = begin + get_local_id(0); i < end; i += get_local_size(0)) {
        EACH_ARRAY(FETCH)
        EACH_ARRAY(LOAD)
        EACH_ARRAY(STORE)
    }
    EACH_ARRAY(KEEP)
}
