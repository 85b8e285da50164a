#include "base/text.h"

#include <stdlib.h>

#include "base/error.h"

talweg_status tw_text_open(tw_text *text)
{
    *text = (tw_text){0};
    text->stream = open_memstream(&text->data, &text->length);
    return text->stream ? TALWEG_OK : TW_OUT_OF_MEMORY();
}

talweg_status tw_text_close(tw_text *text)
{
    const bool cut_short = ferror(text->stream);
    if (fclose(text->stream) == 0 && !cut_short && text->data)
        return TALWEG_OK;
    free(text->data);
    return TW_OUT_OF_MEMORY();
}
