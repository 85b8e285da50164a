/* Squares leave fp32's range long before their norm does. So they are summed at three scales at
 * once, of which one always fits: x holds them magnified, y as they are, and z shrunk. This file is
 * C and OpenCL C at once. */
#ifndef TW_SQUARES_H
#define TW_SQUARES_H

#define SQUARES_SHIFT 84
#define SQUARES_SCALE 0x1p84F
#define TINY_SQUARES 0x1p-60F /* a sum below this has lost terms, unless it was magnified */

#endif
