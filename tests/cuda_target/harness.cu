// Runs an exported model through both entry points, in buffers of exactly the right size, for a sanitizer to watch.
// queries.h has a line RUN(query, RESULTS, is_total) for each query. The rows are in rows.bin, and the results go to
// QUERY-COUNT-WAY.bin. The ways are `host` and `device`, for which an emulation reverses its threads.
#include <cstdio>
#include <string>
#include <vector>

#include "model.cu"

static void check(int status)
{
    if (status) fprintf(stderr, "%s\n", model_status_text(status)), exit(1);
}

static std::vector<char> content(const char *path)
{
    std::vector<char> bytes;
    FILE *file = fopen(path, "rb");
    for (int byte; (byte = getc(file)) != EOF;) bytes.push_back((char)byte);
    fclose(file);
    return bytes;
}

typedef const float *Rows;
typedef model_model *Model;
constexpr ptrdiff_t STRIDE = model_VARIABLES;

// One way to call each shape of entry point. A query with two inputs gets the same rows twice.
template <class T> int call(int (*f)(Model, Rows, size_t, T *), Model m, Rows x, size_t n, T *out) { return f(m, x, n, out); }
template <class T> int call(int (*f)(Model, Rows, Rows, size_t, T *), Model m, Rows x, size_t n, T *out) { return f(m, x, x, n, out); }
template <class T> int call(int (*f)(Model, Rows, size_t, uint64_t, uint64_t, T *), Model m, Rows x, size_t n, T *out) { return f(m, x, n, 7, 0, out); }
template <class T> int call(int (*f)(Model, Rows, ptrdiff_t, size_t, T *, cudaStream_t), Model m, Rows x, size_t n, T *out, cudaStream_t s) { return f(m, x, STRIDE, n, out, s); }
template <class T> int call(int (*f)(Model, Rows, ptrdiff_t, Rows, ptrdiff_t, size_t, T *, cudaStream_t), Model m, Rows x, size_t n, T *out, cudaStream_t s) { return f(m, x, STRIDE, x, STRIDE, n, out, s); }
template <class T> int call(int (*f)(Model, Rows, ptrdiff_t, size_t, uint64_t, uint64_t, T *, cudaStream_t), Model m, Rows x, size_t n, T *out, cudaStream_t s) { return f(m, x, STRIDE, n, 7, 0, out, s); }

template <class T, class Host, class Device>
static void run(Model model, std::string name, Host from_host, Device on_device, const std::vector<float> &x, size_t results)
{
    const size_t count = x.size() / STRIDE;
    std::vector<T> out(results);
    const auto save = [&](const char *way) {
        FILE *file = fopen((name + "-" + std::to_string(count) + "-" + way + ".bin").c_str(), "wb");
        for (T &result : out) {
            const double wide = result;
            fwrite(&wide, sizeof wide, 1, file);
            result = 0;
        }
        fclose(file);
    };
    check(call(from_host, model, x.data(), count, out.data()));
    save("host");

    float *device_x = nullptr;
    T *device_out = nullptr;
    cudaStream_t stream;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
#ifndef __CUDACC__
    cuda_on_cpu_reverse(1);
#endif
    if (count) {
        check(cudaMalloc((void **)&device_x, x.size() * sizeof(float)));
        check(cudaMalloc((void **)&device_out, results * sizeof(T)));
        check(cudaMemcpyAsync(device_x, x.data(), x.size() * sizeof(float), cudaMemcpyHostToDevice, stream));
        check(cudaMemsetAsync(device_out, 0, results * sizeof(T), stream));
    }
    check(call(on_device, model, device_x, count, device_out, stream));
    if (count) check(cudaMemcpyAsync(out.data(), device_out, results * sizeof(T), cudaMemcpyDeviceToHost, stream));
    check(model_wait(model, stream));
#ifndef __CUDACC__
    cuda_on_cpu_reverse(0);
#endif
    save("device");
    check(cudaFree(device_x)), check(cudaFree(device_out)), check(cudaStreamDestroy(stream));
}

#define RUN(query, results, is_total) \
    run<std::conditional_t<is_total, double, float>>( \
        model, #query, model_##query, model_##query##_device, x, (is_total ? 1 : count) * results);

int main(int argc, char **argv)
{
    Model model;
    check(model_create(&model));
    const std::vector<char> rows = content("rows.bin");
    for (int at = 1; at < argc; at++) {
        const size_t count = strtoul(argv[at], nullptr, 10);
        const std::vector<float> x((Rows)rows.data(), (Rows)rows.data() + count * STRIDE);
#include "queries.h"
    }
    check(model_destroy(model));
}
