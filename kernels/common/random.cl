/* Random bits as a function of their key, so that no launch order or width can change them. */

#define GOLDEN 0x9E3779B1U

INLINE uint scramble(uint x)
{
    x = (x ^ x >> 16) * 0x7FEB352DU;
    x = (x ^ x >> 15) * 0x846CA68BU;
    return x ^ x >> 16;
}

INLINE uint random_key(uint seed, ulong step, uint name_key)
{
    return scramble(scramble(scramble(seed ^ name_key) + (uint)step) + (uint)(step >> 32));
}

/* One hash for each element, which all its roles share. */
INLINE uvec element_noise(uint key, uint first_element)
{
    uvec x = first_element * GOLDEN + key + as_uvec(LANES) * GOLDEN;
    x = (x ^ x >> 16) * 0x7FEB352DU;
    return x ^ x >> 15;
}

/* The hash's last round, with a multiplier for each role. Only the high bits are good. */
INLINE uvec role_noise(uvec noise, uint role)
{
    return noise * (scramble(role + 1) | 1);
}
