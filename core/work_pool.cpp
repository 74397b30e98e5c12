#include "core/work_pool.h"

namespace stokefs {

void WorkPool::enqueue(Job job) {
  threads_.submit([this, job = std::move(job)]() mutable {
    job.work();
    loop_.post(lifetime_.guard([this, job = std::move(job)] {
      --unfinished_;
      job.done();
    }));
  });
  ++unfinished_;
}

}  // namespace stokefs
