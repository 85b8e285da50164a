/* The library's allocations on the host, Jansson's included, in programs that link test_heap.
 * Check's assertions allocate too, so keep them out of a stretch that is counted or failed. */
#ifndef TESTS_HEAP_H
#define TESTS_HEAP_H

/* The allocations since this function was last called. */
long heap_take_count(void);

/* Fails the `nth` allocation from now, counting from 1; 0 fails none. */
void heap_fail_call(long nth);
/* The function that was failed since, or NULL. */
const char *heap_failed_call(void);

#endif
