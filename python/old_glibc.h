/* Comes before each source of the wheel. glibc 2.35 has a new version of hypot, which differs only
 * in how it reports errors, and which alone would keep the wheel from RHEL 9 and Amazon Linux. */
#if defined(__x86_64__)
__asm__(".symver hypot, hypot@GLIBC_2.2.5");
#elif defined(__aarch64__)
__asm__(".symver hypot, hypot@GLIBC_2.17");
#endif
