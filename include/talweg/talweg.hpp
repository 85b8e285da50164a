/** @file
 * Owning handles and exceptions, for C++11 and later. A handle converts to its C pointer, so a call
 * that has no method here is `talweg::check(talweg_function(handle, ...))`. A method throws
 * talweg::error where its C function fails. */
#ifndef TALWEG_TALWEG_HPP
#define TALWEG_TALWEG_HPP

#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include <talweg/host.h>
#include <talweg/solve.h>

namespace talweg
{

/** A failed call. `what()` is the message of talweg_last_error(). */
class error : public std::runtime_error
{
  public:
    /** Keeps a status and a copy of its message. */
    error(talweg_status status, const char *message) : std::runtime_error(message), status_(status)
    {
    }
    /** Returns the status of the failed call. */
    talweg_status status() const noexcept
    {
        return status_;
    }

  private:
    talweg_status status_;
};

namespace detail
{

/* An exception must not unwind through the library, so a callback's waits here for check(). */
inline std::exception_ptr &thrown()
{
    static thread_local std::exception_ptr waiting;
    return waiting;
}

} // namespace detail

/** Throws talweg::error unless `status` is TALWEG_OK. If a solver's callback threw, it throws that
 * exception instead. */
inline void check(talweg_status status)
{
    std::exception_ptr thrown;
    std::swap(thrown, detail::thrown());
    if (status == TALWEG_CALLBACK_ERROR && thrown)
        std::rethrow_exception(thrown);
    if (status != TALWEG_OK)
        throw error(status, talweg_last_error());
}

namespace detail
{

/* What a C function leaves in its first argument. */
template <class T, class... Parameters, class... Arguments>
T output(talweg_status (*function)(T *, Parameters...), Arguments... arguments)
{
    T out{};
    check(function(&out, arguments...));
    return out;
}

} // namespace detail

/** Owns one object of the C API, as `std::unique_ptr` would. It is null once moved from. */
template <class T, class Result, Result (*end)(T *)> class handle
{
  public:
    /** Owns nothing. */
    handle() = default;
    /** Takes over an object of the C API. */
    explicit handle(T *owned) noexcept : owned_(owned)
    {
    }
    /** Returns the C pointer. */
    T *get() const noexcept
    {
        return owned_.get();
    }
    /** Converts to the C pointer. */
    operator T *() const noexcept
    {
        return get();
    }
    /** Returns the C pointer, and stops owning it. */
    T *release() noexcept
    {
        return owned_.release();
    }

  private:
    struct ender {
        void operator()(T *owned) const noexcept
        {
            end(owned);
        }
    };
    std::unique_ptr<T, ender> owned_;
};

/** Owns a #talweg_device. */
class device : public handle<talweg_device, void, talweg_device_close>
{
  public:
    using handle::handle;
    /** See talweg_device_open(). */
    static device open(const char *selector = nullptr)
    {
        return device(detail::output(talweg_device_open, selector));
    }
    /** See talweg_device_from_queue(). */
    static device from_queue(cl_command_queue queue)
    {
        return device(detail::output(talweg_device_from_queue, queue));
    }
};

/** Refers to a #talweg_tensor, which its optimizer owns. It may be copied. */
class tensor
{
  public:
    /** Refers to a tensor of the C API. */
    tensor(talweg_tensor *borrowed = nullptr) noexcept : borrowed_(borrowed)
    {
    }
    /** Converts to the C pointer. */
    operator talweg_tensor *() const noexcept
    {
        return borrowed_;
    }
    /** See talweg_write(). */
    void write(const char *role, const std::vector<float> &values) const
    {
        check(talweg_write(borrowed_, role, values.data(), values.size()));
    }
    /** Returns all values of a role. See talweg_read(). */
    std::vector<float> read(const char *role) const
    {
        std::vector<float> values(detail::output(talweg_role_size, borrowed_, role));
        check(talweg_read(borrowed_, role, values.data(), values.size()));
        return values;
    }
    /** See talweg_get_view(). */
    talweg_view view(const char *role) const
    {
        return detail::output(talweg_get_view, borrowed_, role);
    }

  private:
    talweg_tensor *borrowed_;
};

/** Owns a #talweg_optimizer. Its destructor cannot report on the last steps, so end with wait(). */
class optimizer : public handle<talweg_optimizer, talweg_status, talweg_optimizer_destroy>
{
  public:
    using handle::handle;
    /** See talweg_optimizer_create(). */
    optimizer(talweg_device *on, const char *spec)
        : handle(detail::output(talweg_optimizer_create, on, spec))
    {
    }
    /** See talweg_add_tensor(). */
    tensor add_tensor(const char *name, const std::vector<size_t> &shape,
                      const char *group = nullptr)
    {
        return detail::output(talweg_add_tensor, get(), name, shape.size(), shape.data(), group);
    }
    /** See talweg_allocate(). */
    void allocate()
    {
        check(talweg_allocate(get()));
    }
    /** See talweg_step(). */
    void step()
    {
        check(talweg_step(get()));
    }
    /** See talweg_wait(). */
    void wait()
    {
        check(talweg_wait(get()));
    }
};

/** Owns a #talweg_checkpoint. */
class checkpoint : public handle<talweg_checkpoint, void, talweg_checkpoint_close>
{
  public:
    using handle::handle;
    /** See talweg_checkpoint_open(). */
    static checkpoint open(const char *path)
    {
        return checkpoint(detail::output(talweg_checkpoint_open, path));
    }
};

/** Owns a #talweg_loan. Declare it after its optimizer and its arrays, so that it ends first. */
class loan : public handle<talweg_loan, talweg_status, talweg_reclaim>
{
  public:
    using handle::handle;
    /** See talweg_lend(). */
    loan(talweg_optimizer *opt, const std::vector<talweg_host_tensor> &tensors)
        : handle(detail::output(talweg_lend, opt, tensors.data(), tensors.size()))
    {
    }
    /** Ends the loan now, and throws if that fails. See talweg_reclaim(). */
    void reclaim()
    {
        check(talweg_reclaim(release()));
    }
};

/** Owns a #talweg_solver and its callbacks. */
class solver : public handle<talweg_solver, void, talweg_solver_destroy>
{
  public:
    /** A callback. If it throws, the solve stops at its best point, and the exception goes on. */
    using callback = std::function<talweg_reply(talweg_call &)>;

    using handle::handle;
    /** See talweg_solver_create(). */
    solver(talweg_device *on, const char *spec, size_t size)
        : handle(detail::output(talweg_solver_create, on, spec, size))
    {
    }
    /** Keeps `function` as a callback. An empty one removes it. See talweg_solver_set_callback().
     */
    void set_callback(talweg_callback_kind kind, callback function)
    {
        callback &kept = callbacks_[kind];
        check(talweg_solver_set_callback(get(), kind, function ? invoke : nullptr, &kept));
        kept = std::move(function);
    }
    /** See talweg_solver_iterate(). */
    talweg_report iterate()
    {
        return detail::output(talweg_solver_iterate, get());
    }
    /** See talweg_solver_run(). */
    talweg_report run()
    {
        return detail::output(talweg_solver_run, get());
    }

  private:
    static talweg_reply invoke(talweg_call *call, void *kept)
    {
        try {
            return (*static_cast<callback *>(kept))(*call);
        } catch (...) {
            detail::thrown() = std::current_exception();
            return TALWEG_FAIL;
        }
    }

    /* A map's values stay where they are when it moves. */
    std::map<talweg_callback_kind, callback> callbacks_;
};

} // namespace talweg

#endif
