#include "pictures/svg.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

static const char style[] =
    "text{font:13px system-ui,sans-serif;fill:#1f2328}"
    ".title{font-size:17px;font-weight:600}.bold{font-weight:600}.right{text-anchor:end}"
    ".card{fill:#fff;stroke:#d1d9e0}.faint{fill:#59636e}"
    ".ours{fill:#0969da}.peer{fill:#d9730d}.other{fill:#9aa4af}"
    ".contour{fill:none;stroke:#d1d9e0}.path{fill:none;stroke:#0969da;stroke-linejoin:round}"
    "@media(prefers-color-scheme:dark){text{fill:#f0f6fc}"
    ".card{fill:#0d1117;stroke:#3d444d}.faint{fill:#9198a1}"
    ".ours{fill:#4493f8}.peer{fill:#f0883e}.other{fill:#656c76}"
    ".contour{stroke:#3d444d}.path{stroke:#4493f8}}";

static bool cannot_write(const char *path)
{
    return FAIL("cannot write %s: %s", path, strerror(errno));
}

bool svg_probe(const char *path)
{
    FILE *file = fopen(path, "a");
    return (file && fclose(file) == 0) || cannot_write(path);
}

static void write_escaped(FILE *svg, const char *text)
{
    for (; *text; text++)
        if (strchr("<>&", *text))
            fprintf(svg, "&#%d;", *text);
        else
            fputc(*text, svg);
}

bool svg_open(FILE **out, const char *path, int width, int height, const char *title)
{
    FILE *svg = *out = fopen(path, "w");
    if (!svg)
        return cannot_write(path);
    fprintf(svg,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d'>\n"
            "<style>%s</style>\n<rect class='card' x='.5' y='.5' width='%d' height='%d' rx='6'/>\n",
            width, height, width, height, style, width - 1, height - 1);
    svg_text(svg, 20, 32, "title", "%s", title);
    return true;
}

bool svg_close(FILE *svg, const char *path)
{
    fputs("</svg>\n", svg);
    const bool written = !ferror(svg);
    return (fclose(svg) == 0 && written) || cannot_write(path);
}

void svg_text(FILE *svg, double x, double y, const char *classes, const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(svg, "<text x='%.1f' y='%.1f' class='%s'>", x, y, classes);
    write_escaped(svg, text);
    fputs("</text>\n", svg);
}
