// An Oclgrind plugin that counts the instructions of each work-item.
#include "tally.h"

#include <algorithm>
#include <utility>

#include <oclgrind/Context.h>
#include <oclgrind/KernelInvocation.h>
#include <oclgrind/Plugin.h>

using namespace oclgrind;

// All that is used of <oclgrind/Kernel.h>, which needs LLVM's headers.
class oclgrind::Kernel
{
  public:
    const std::string &getName() const;
};

static tally so_far;

tally take_tally(void)
{
    return std::exchange(so_far, tally{});
}

static pass_tally *pass_named(const std::string &name)
{
    for (size_t i = 0; i < so_far.count; i++)
        if (name == so_far.passes[i].name)
            return &so_far.passes[i];
    if (so_far.count == MAX_PASSES)
        throw std::length_error("more kernels than MAX_PASSES");
    pass_tally *pass = &so_far.passes[so_far.count++];
    name.copy(pass->name, sizeof pass->name - 1);
    return pass;
}

class Counter : public Plugin
{
  public:
    using Plugin::Plugin;

    bool isThreadSafe() const override
    {
        return false;
    }

    void log(MessageType type, const char *) override
    {
        so_far.errors += type == ERROR;
    }

    void kernelBegin(const KernelInvocation *launch) override
    {
        pass = pass_named(launch->getKernel()->getName());
        pass->launches++;
    }

    // A work-item runs until its next barrier, so it seldom needs looking up.
    void instructionExecuted(const WorkItem *item, const llvm::Instruction *,
                             const TypedValue &) override
    {
        if (item != running) {
            running = item;
            count = &counts[item];
        }
        pass->instructions = std::max(pass->instructions, ++*count);
    }

    void workGroupComplete(const WorkGroup *) override
    {
        counts.clear();
        running = nullptr;
    }

  private:
    pass_tally *pass = nullptr;
    std::unordered_map<const WorkItem *, size_t> counts;
    const WorkItem *running = nullptr;
    size_t *count = nullptr;
};

static std::map<Context *, Counter> counters;

extern "C" bool initializePlugins(Context *context)
{
    context->registerPlugin(&counters.emplace(context, context).first->second);
    return true;
}

extern "C" void releasePlugins(Context *context)
{
    context->unregisterPlugin(&counters.at(context));
    counters.erase(context);
}
