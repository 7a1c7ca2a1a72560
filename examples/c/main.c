/* Calls a kernel that Tilewright exported. From this folder:
 *
 *     python export_layer.py build
 *     cc main.c build/layer.o -Ibuild -lm -pthread -o build/main && build/main
 */
#include <stdio.h>

#include "layer.h"

static float x[LAYER_IN_X_SIZE], y[LAYER_OUT_Y_SIZE];

int main(void) {
    layer_context *context = layer_create(0);
    if (!context) {
        fputs("out of memory\n", stderr);
        return 1;
    }
    for (int i = 0; i < LAYER_IN_X_SIZE; i++)
        x[i] = 1.0f;

    if (layer_run(context, x, y)) {
        fputs("an index was out of range\n", stderr);
        return 1;
    }
    printf("%.5f ... %.5f\n", y[0], y[LAYER_OUT_Y_SIZE - 1]);

    layer_destroy(context);
    return 0;
}
