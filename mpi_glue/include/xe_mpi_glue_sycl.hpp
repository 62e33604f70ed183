// SPDX-License-Identifier: BSD-2-Clause
//
// A SYCL queue that orders MPICH's enqueue calls among its kernels; see xe_mpi_glue(7). It needs
// DPC++'s Level Zero backend. Link with -lxe_mpi_glue -lze_loader.
//
//   xe_mpi::Stream stream(MPI_COMM_WORLD, queue);
//   stream.queue().parallel_for(n, kernel);
//   MPIX_Allreduce_enqueue(MPI_IN_PLACE, sums, n, MPI_FLOAT, MPI_SUM, stream.comm());
//   stream.queue().parallel_for(n, next_kernel);
//   stream.wait();
#ifndef XE_MPI_GLUE_SYCL_HPP
#define XE_MPI_GLUE_SYCL_HPP

#include <level_zero/ze_api.h>
#include <xe_mpi_glue.h>

#include <stdexcept>
#include <string>
#include <sycl/ext/oneapi/backend/level_zero.hpp>
#include <sycl/sycl.hpp>
#include <vector>

#ifndef MPIX_STREAM_NULL
#error "xe_mpi_glue_sycl.hpp needs MPICH 4.1 or later"
#endif

namespace xe_mpi {

// An in-order queue, and a communicator whose enqueue calls take their places in it.
//
// The queue is a new one. An ordinary queue would not do, since it gives its copies to a copy
// engine, where they can overtake an enqueued call or hold up the copy that the call waits for.
// Use it with USM. SYCL keeps back on the host what depends on a buffer or a host task, and an
// enqueued call would overtake that.
class Stream {
 public:
  // Collective over `comm`. The new queue has the device and the context of `model`, so the two
  // share their allocations. Work that is still in `model` is not waited for.
  Stream(MPI_Comm comm, const sycl::queue& model) : queue_(make_queue(model)) {
    const auto list = std::get<ze_command_list_handle_t>(sycl::get_native<kBackend>(queue_));
    const ze_device_handle_t device = sycl::get_native<kBackend>(queue_.get_device());
    MPI_Info info = MPI_INFO_NULL;
    check(MPI_Info_create(&info));
    MPI_Info_set(info, "type", "ze_command_list_handle_t");
    MPIX_Info_set_hex(info, "value", &list, sizeof list);
    MPIX_Info_set_hex(info, "device", &device, sizeof device);
    int code = MPIX_Stream_create(info, &stream_);
    MPI_Info_free(&info);
    check(code);
    code = MPIX_Stream_comm_create(comm, stream_, &comm_);
    if (code != MPI_SUCCESS) MPIX_Stream_free(&stream_);
    check(code);
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // Waits for the enqueued calls, unless MPI_Finalize has.
  ~Stream() {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized != 0) return;
    MPI_Comm_free(&comm_);
    MPIX_Stream_free(&stream_);
  }

  sycl::queue& queue() { return queue_; }
  MPI_Comm comm() const { return comm_; }

  // Waits for the kernels and the enqueued calls; sycl::queue::wait may miss the latter. A call
  // that has failed goes to the communicator's error handler, and is thrown if that returns.
  void wait() {
    check(xe_mpi_stream_synchronize(comm_));
    queue_.wait_and_throw();
  }

 private:
  static constexpr sycl::backend kBackend = sycl::backend::ext_oneapi_level_zero;

  static void check(int code) {
    if (code == MPI_SUCCESS) return;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, text, &length);
    throw std::runtime_error(text);
  }

  static uint32_t compute_group(ze_device_handle_t device) {
    uint32_t count = 0;
    zeDeviceGetCommandQueueGroupProperties(device, &count, nullptr);
    ze_command_queue_group_properties_t blank{};
    blank.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES;
    std::vector<ze_command_queue_group_properties_t> groups(count, blank);
    zeDeviceGetCommandQueueGroupProperties(device, &count, groups.data());
    for (uint32_t i = 0; i < count; ++i) {
      if ((groups[i].flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE) != 0) return i;
    }
    throw std::runtime_error("xe_mpi::Stream: the device has no compute engine");
  }

  static sycl::queue make_queue(const sycl::queue& model) {
    if (model.get_backend() != kBackend) {
      throw std::runtime_error("xe_mpi::Stream: the queue does not use the Level Zero backend");
    }
    const ze_device_handle_t device = sycl::get_native<kBackend>(model.get_device());
    ze_command_queue_desc_t description{};
    description.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC;
    description.ordinal = compute_group(device);
    description.flags = 1U << 1;  // Older headers lack its name, ZE_COMMAND_QUEUE_FLAG_IN_ORDER.
    description.mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS;
    ze_command_list_handle_t list = nullptr;
    if (zeCommandListCreateImmediate(sycl::get_native<kBackend>(model.get_context()), device,
                                     &description, &list) != ZE_RESULT_SUCCESS) {
      throw std::runtime_error("xe_mpi::Stream: the driver makes no in-order command list");
    }
    return sycl::make_queue<kBackend>({list,
                                       model.get_device(),
                                       sycl::ext::oneapi::level_zero::ownership::transfer,
                                       {sycl::property::queue::in_order()}},
                                      model.get_context());
  }

  sycl::queue queue_;
  MPIX_Stream stream_ = MPIX_STREAM_NULL;
  MPI_Comm comm_ = MPI_COMM_NULL;
};

}  // namespace xe_mpi

#endif  // XE_MPI_GLUE_SYCL_HPP
