/* The little that the handler uses of XLA's foreign function interface, as laid out in version 0.1.
 *
 * Later versions only add fields at the ends, so no header of JAX's is needed to build.
 */
#ifndef NUMBA_EXT_XLA_FFI_H
#define NUMBA_EXT_XLA_FFI_H

#include <stddef.h>
#include <stdint.h>

enum { XLA_MAJOR = 0, XLA_MINOR = 1 };
enum { METADATA_QUERY = 1, FIT_FOR_COMMAND_BUFFERS = 1, FAILED_PRECONDITION = 9 };
enum { ARRAY_ATTRIBUTE = 1, STRING_ATTRIBUTE = 4 };

/* Most structures start with their own size and a list of extensions. */
typedef struct {
    size_t size;
    void *extension;
} Head;

typedef struct {
    Head head;
    int major, minor;
} Version;

typedef struct {
    size_t size;
    Version version;
    uint32_t traits;
} Metadata;

typedef struct {
    size_t size;
    int type;
    void *next;
    Metadata *metadata; /* only in a METADATA_QUERY */
} Extension;

typedef struct {
    Head head;
    const char *message;
    int code;
} ErrorRequest;

typedef struct {
    Head head;
    void *call_context, *stream;
} StreamRequest;

typedef struct XlaError XlaError;

typedef struct {
    Head head;
    Version version;
    const void *internals;
    XlaError *(*make_error)(ErrorRequest *);
    void *unused[3];
    XlaError *(*get_stream)(StreamRequest *);
} Api;

typedef struct {
    Head head;
    int dtype;
    char *data;
} Buffer;

typedef struct {
    Head head;
    int64_t count;
    int *types;
    Buffer **items;
} Buffers;

typedef struct {
    const char *start;
    size_t length;
} Text;

typedef struct {
    int dtype;
    size_t count;
    const int64_t *items;
} Words;

typedef struct {
    Head head;
    int64_t count;
    int *types;
    Text **names; /* sorted */
    void **values;
} Attributes;

typedef struct {
    Head head;
    const Api *api;
    void *call_context;
    int stage;
    Buffers inputs, outputs;
    Attributes attributes;
} Frame;

#endif
