"""Each way to save memory, in the words of each kind of job.

The first row whose condition holds words the remedy. Where that row has no words, or no row holds, the job already does
it, or it cannot help.
"""

from __future__ import annotations

from ..model import Remedy

Wordings = dict[str, Remedy | None]

FEWER_WORKERS = Remedy("Use fewer workers, which changes the random numbers of augmentations", False)
LESS_PREFETCH = Remedy("Pass prefetch_factor=1 to the DataLoader", True)
FREE_GPU = Remedy("Pick a free GPU with CUDA_VISIBLE_DEVICES", True)
STOP_OTHERS = Remedy("Stop the other process, if it is yours; nvidia-smi lists them", True)


def _same(summary: str) -> Remedy:
    return Remedy(summary, True)


def _changes(summary: str) -> Remedy:
    return Remedy(summary, False)


_TRAINING: dict[str, Wordings] = {
    "recompute": {
        "idle_checkpointing": _changes("Call model.train() before the loop, which also switches dropout on"),
        "checkpointing|ultralytics !recorded": None,
        "checkpointing": None,
        "trainer can_checkpoint|!recorded": _same("Set gradient_checkpointing=True in the training arguments"),
        "diffusers_model": _same("Call enable_gradient_checkpointing() on the model that is trained"),
        "transformers can_checkpoint|!recorded": _same("Call model.gradient_checkpointing_enable()"),
        "recorded": Remedy("Use activation checkpointing (`oomless fit` chooses the blocks)", True, "recompute"),
        "trains": _same("Use activation checkpointing, with torch.utils.checkpoint (BatchNorm layers need care)"),
        "": _same("If it trains, use activation checkpointing, with torch.utils.checkpoint"),
    },
    "batch": {
        "batch_of_one|image_app|serving": None,
        "trainer": _changes("Lower per_device_train_batch_size, and raise gradient_accumulation_steps to match"),
        "deepspeed": _changes("Lower train_micro_batch_size_per_gpu, and raise gradient_accumulation_steps to match"),
        "lightning": _changes("Use a smaller batch, and raise accumulate_grad_batches to match"),
        "ultralytics": _changes("Lower batch, or pass batch=-1 to have it chosen"),
        "trains batch_norm": _changes(
            "Use a smaller batch and accumulate gradients; this model has BatchNorm, so that is a different experiment"
        ),
        "trains": _changes("Use a smaller batch, and accumulate gradients to keep the total"),
        "": _changes("Use a smaller batch"),
    },
    "precision": {
        "half|quantized|deepspeed|fsdp|ultralytics|mac": None,
        "trainer": _changes("Set bf16=True, or fp16=True on a GPU before Ampere"),
        "lightning": _changes('Pass precision="bf16-mixed" or "16-mixed" to the Trainer'),
        "": _changes("Use mixed precision, with torch.autocast"),
    },
    "shard": {
        "deepspeed !offloads_optimizer": _changes('Set "offload_optimizer": {"device": "cpu"} in zero_optimization'),
        "deepspeed !zero3": _changes('Set "stage": 3 in zero_optimization, which shards the weights too'),
        "deepspeed|fsdp": _changes("Shard over more GPUs, or offload the parameters to CPU RAM"),
        "data_parallel": _changes("Use DistributedDataParallel: DataParallel gathers every output on its first GPU"),
        "ranks": _changes("Shard the weights and the optimizer's state over the ranks, with FSDP or DeepSpeed ZeRO"),
    },
    "optimizer": {
        "small_optimizer|offloads_optimizer|lora": None,
        "trainer !deepspeed": _changes('Set optim="adamw_bnb_8bit" or "adafactor" in the training arguments'),
        "!deepspeed": _changes("Use an 8-bit optimizer"),
    },
    "adapters": {
        "!lora transformers|trainer": _changes("Train LoRA adapters, not every weight"),
        "!lora": _changes("Train fewer parameters"),
        "": _changes("Lower LoRA's rank, or adapt fewer modules"),
    },
    "upcast": {
        "": _changes("Skip that call: use gradient_checkpointing_enable() and enable_input_require_grads() instead")
    },
    "loss": {
        "fused_loss": None,
        "generation": _same("Compute the logits of the last position only (logits_to_keep=1), or in chunks"),
        "trainer": _changes("Set use_liger_kernel=True, for a chunked loss that never holds all the logits"),
        "": _changes("Use a chunked loss, which computes the logits for a slice of the sequence at a time"),
    },
    "no_grad": {
        "no_grad|generation": None,
        "validation": _same("Validate under torch.no_grad(); model.eval() alone still builds the graph"),
        "inference": _same("Run it under torch.inference_mode(); model.eval() alone still builds the graph"),
    },
    "outputs": {
        "gathers_on_host": None,
        "trainer": _same("Set eval_accumulation_steps, which moves the gathered outputs to CPU RAM as it goes"),
        "!ultralytics": _same("Move the outputs that you keep to the CPU, or reduce them, batch by batch"),
    },
    "reduce_logits": {
        "reduces_logits": None,
        "trainer|!recorded": _same("Pass preprocess_logits_for_metrics, to keep only what compute_metrics needs"),
    },
    "eval_batch": {
        "recorded batch_of_one": None,
        "recorded !trains": _changes("Use a smaller batch"),
        "recorded trainer": _changes("Lower per_device_eval_batch_size"),
        "trainer": _changes("Lower per_device_eval_batch_size, which is 8 unless it is set"),
        "": _changes("Use a smaller batch for validation"),
    },
    "free_training": {
        "!trainer !lightning !ultralytics": _same(
            "Before validating, free the last training outputs and call optimizer.zero_grad()"
        )
    },
    "offload_rare": {
        "!no_grad": Remedy(
            "Offload saved activations to CPU RAM for such batches only (`oomless fit` does)", True, "offload_above"
        )
    },
    "cap": {
        "images": _changes("Cap the scales or the longest side of the images, or batch them by total size"),
        "trainer|transformers": _changes("Truncate or drop the longest rows (max_length)"),
        "": _changes("Cap the size of samples, or batch them by total size"),
    },
    "fuse": {
        "!fused_optimizer !deepspeed !small_optimizer": _changes(
            "Pass foreach=False or fused=True to the optimizer, which avoids a temporary copy but may round differently"
        )
    },
    "spread": {
        "!ranks !deepspeed !fsdp !data_parallel trains": _changes(
            "Shard the weights and the optimizer's state over several GPUs, with FSDP or DeepSpeed ZeRO"
        )
    },
    "gather_on_cpu": {
        "deepspeed": _same("Set stage3_gather_16bit_weights_on_model_save to false, and run zero_to_fp32.py later"),
        "": _same(
            "Gather to CPU RAM: FullStateDictConfig(offload_to_cpu=True, rank0_only=True), or "
            "StateDictOptions(cpu_offload=True)"
        ),
    },
    "save_shards": {
        "deepspeed": None,
        "trainer": _same("Save shards: set FSDP's state_dict_type to SHARDED_STATE_DICT"),
        "": _same("Save shards, with torch.distributed.checkpoint"),
    },
    "save_from_cpu": {"": _same("Free the gradients before saving, and copy or merge the weights on the CPU")},
    "paging": {"": _same("Use the optimizer without paging, such as adamw_8bit for paged_adamw_8bit")},
}

_MODELS: dict[str, Wordings] = {
    "inputs": {
        "image_app|diffusers|vae": _changes("Use a smaller resolution, fewer frames or fewer images at once"),
        "generates": _changes("Shorten the prompts, lower max_new_tokens or num_beams, or generate fewer at once"),
        "ultralytics": _changes("Lower imgsz, or use a smaller model"),
        "trainer|transformers": _changes("Cap the length of the sequences (max_length)"),
        "logits": _changes("Cap the length of the sequences, or the resolution"),
        "inference": _changes("Use smaller inputs, or fewer at once"),
        "": _changes("Use smaller inputs"),
    },
    "chunks": {"": _changes("Compute it in chunks, or in smaller tiles if it is an image")},
    "tiles": {
        "tiled": _changes("Use smaller tiles (tile_size, and temporal_size for video)"),
        "comfyui": _changes("Use the tiled VAE nodes, such as VAE Decode (Tiled)"),
        "webui": _changes("Use a tiled VAE"),
        "": _changes("Call vae.enable_tiling() and vae.enable_slicing(), or work in tiles"),
    },
    "attention": {
        "fused_attention|comfyui": None,
        "webui": _changes("Start with --xformers or --opt-sdp-attention"),
        "transformers": _changes('Load the model with attn_implementation="sdpa" or "flash_attention_2"'),
        "": _changes("Use scaled_dot_product_attention, which need not hold the whole matrix"),
    },
    "kv_cache": {"": _same('Pass cache_implementation="offloaded" to generate()')},
    "offload": {
        "comfyui low_vram": _same("Start ComfyUI with a larger --reserve-vram, which offloads more of the model"),
        "comfyui !mac": _same("Start ComfyUI with --reserve-vram 2 or --lowvram, which offload more to CPU RAM"),
        "offloads_model|mac|unified": None,
        "vllm": _same("Offload some weights to CPU RAM with cpu_offload_gb, which is slow"),
        "serving": None,
        "webui": _same("Start with --medvram or --lowvram, which offload to CPU RAM"),
        "diffusers": _same('Call pipe.enable_model_cpu_offload() in place of pipe.to("cuda")'),
        "not_dispatched quantized": _changes(
            "For inference, offload the rest: llm_int8_enable_fp32_cpu_offload=True, with a device_map"
        ),
        "not_dispatched": _same("For inference, pass offload_folder, or raise max_memory if you set it"),
        "transformers|generates !trains !ranks": _same(
            'For inference, pass device_map="auto" with a max_memory that leaves room, to offload to CPU RAM'
        ),
    },
    "weights": {
        "quantized": _changes("Use a smaller model, 4 bits if it has 8, or a GPU with more memory"),
        "comfyui": _changes("Use a smaller copy of the model, in fp8 or GGUF"),
        "recorded half_weights transformers": _changes("Load the weights in 4 bits (BitsAndBytesConfig)"),
        "recorded half_weights": _changes("Use a quantized or smaller model"),
        "serving": _changes("Serve a quantized copy of the model (AWQ, GPTQ or FP8)"),
        "diffusers half": _changes("Use a quantized or smaller model"),
        "diffusers": _changes("If the weights are in float32, load them with torch_dtype=torch.float16 or bfloat16"),
        "transformers nvidia": _changes(
            "Load the weights in bfloat16 if they are not, or in 4 bits (BitsAndBytesConfig)"
        ),
        "": _changes("Hold the weights in lower precision, or use a smaller model"),
    },
    "place": {
        "deepspeed|fsdp": _same("Load on the CPU or the meta device, with no device_map, so that only shards move"),
        "ranks !serving": _same('Give each rank its own GPU, as with device_map={"": local_rank}, not "auto"'),
    },
}

_SERVING: dict[str, Wordings] = {
    "context": {
        "vllm": _changes("Lower max_model_len; longer requests are then refused"),
        "sglang": _changes("Lower --context-length; longer requests are then refused"),
    },
    "more_share": {
        "sglang": _same("Raise --mem-fraction-static"),
        "!whole_gpu": _same("Raise gpu_memory_utilization, if nothing else needs the GPU"),
    },
    "less_share": {
        "sglang": _same("Lower --mem-fraction-static"),
        "vllm": _same("Lower gpu_memory_utilization, which shrinks the KV cache and leaves room for the rest"),
    },
    "requests": {
        "sglang": _changes("Lower --chunked-prefill-size or --max-running-requests"),
        "tgi": _changes("Lower --max-batch-prefill-tokens"),
        "": _changes("Lower max_num_seqs or max_num_batched_tokens"),
    },
    "graphs": {"vllm !eager": _changes("Set enforce_eager, which saves the CUDA graphs' memory but is slower")},
    "tensor_parallel": {
        "vllm": _changes("Spread the model over more GPUs with tensor_parallel_size"),
        "sglang": _changes("Spread the model over more GPUs with --tp-size"),
        "tgi": _changes("Spread the model over more GPUs with --num-shard"),
    },
    "make_way": {
        "verl": _same("Free the trainer's memory first, with param_offload and optimizer_offload"),
        "": _same("Free the trainer's memory before vLLM wakes: offload it, and call torch.cuda.empty_cache()"),
    },
}

_PLATFORMS: dict[str, Wordings] = {
    "allocator": {
        "!fragmented|mac|other_gpu": None,
        "windows|expandable": _same("Set max_split_size_mb:512 in PYTORCH_CUDA_ALLOC_CONF, which can be slower"),
        "before_2_1": _same(
            "Set PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:512, or from torch 2.1 on expandable_segments:True"
        ),
        "rocm": _same("Set PYTORCH_HIP_ALLOC_CONF=expandable_segments:True"),
        "!vllm": _same("Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"),
    },
    "split_size": {
        "before_2_1": _same("Before torch 2.1, set PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:512, which can be slower")
    },
    "pad": {"!inference": _changes("Pad inputs to a few fixed sizes, so that blocks can be reused")},
    "restart": {
        "ipython": _same("Restart the kernel first: old variables and the last traceback keep their tensors alive")
    },
    "stop_others": {
        "unified": _same("Close other programs, and drop the page cache: `sync; echo 3 > /proc/sys/vm/drop_caches`"),
        "rocm linux": _same("Stop the other process, if it is yours; rocm-smi --showpids or amd-smi lists them"),
        "windows": _same("Close other programs that use the GPU; Task Manager's Details tab shows their GPU memory"),
        "notebook": _same("Shut down other notebooks' kernels and what they started; nvidia-smi lists them"),
        "other_gpu|mac": _same("Stop the other process, if it is yours"),
        "!other_process": _same("See with nvidia-smi whether another process holds the GPU"),
        "": STOP_OTHERS,
    },
    "free_gpu": {
        "rocm": _same("Pick a free GPU with HIP_VISIBLE_DEVICES"),
        "nvidia !hosted !unified": FREE_GPU,
    },
    "set_device": {
        "nvidia|rocm linux !inference !notebook !unified": _same(
            "If they are this job's ranks, call torch.cuda.set_device(local_rank) before any other CUDA call"
        )
    },
    "device": {
        "mig !unified": _same("On MIG, ask for a larger slice; nvidia-smi -L shows this one's size"),
        "mac": _same("Raise PYTORCH_MPS_HIGH_WATERMARK_RATIO, at the risk that the Mac swaps or freezes"),
    },
}

_HOST: dict[str, Wordings] = {
    "page_file": {"windows": _same("Enlarge the Windows page file, or let Windows manage it on a drive with room")},
    "more_ram": {
        "slurm": _same("Ask Slurm for more RAM, with --mem or --mem-per-cpu"),
        "container": _same("Raise the container's limit: resources.limits.memory, or docker run --memory"),
        "hosted": _same("Use a session with more RAM"),
        "windows|mac|image_app": _same("Close other programs, or add RAM"),
        "": _same("Give the job more RAM"),
    },
    "hold_less": {
        "comfyui": _same("Start ComfyUI with --cache-none, or use a smaller copy of the model"),
        "deepspeed offloads_optimizer": _same('Offload less to CPU RAM, or to "device": "nvme"'),
        "ray": _same("Run fewer actors or tasks on a node, or offload less to CPU RAM"),
        "notebook": _same("Stream or memory-map the data instead of loading it all, and delete what is done with"),
    },
    "load_once": {
        "serving|image_app": None,
        "fsdp": _same("Load the weights on rank 0 only (cpu_ram_efficient_loading, with sync_module_states)"),
        "deepspeed": _same("Load the weights once, not on each rank: with ZeRO-3, under deepspeed.zero.Init"),
        "ranks": _same("Load the weights once, or straight onto each GPU: every rank holds its own copy in RAM"),
    },
    "load_lightly": {
        "image_app|deepspeed|fsdp": None,
        "transformers|diffusers": _same("Pass device_map or low_cpu_mem_usage=True, and the checkpoint's own dtype"),
        "!serving !safetensors": _same("Load with torch.load(mmap=True), or one tensor at a time"),
    },
    "index": {
        "!commit_limit": _same("Hold the dataset's index in NumPy arrays or a memory map, not in lists and dicts")
    },
    "prefetch": {"!ultralytics !commit_limit": LESS_PREFETCH},
    "workers": {
        "trainer": _changes("Lower dataloader_num_workers, which changes the random numbers of augmentations"),
        "ultralytics": _changes("Lower workers, which changes the random numbers of augmentations"),
        "commit_limit": _changes("Lower num_workers: on Windows each worker commits gigabytes by importing torch"),
        "": FEWER_WORKERS,
    },
    "num_proc": {"": _same("Lower num_proc or writer_batch_size; without num_proc, an error shows itself")},
    "dmesg": {"linux": _same("Check `dmesg -T | grep -i kill` for the OOM killer")},
    "shm": {
        "hosted|windows": None,
        "": _same("Enlarge /dev/shm: docker run --shm-size=8g or --ipc=host, or an emptyDir with medium: Memory"),
    },
    "nccl_shm": {"": _same("Set NCCL_SHM_DISABLE=1, which can be slower")},
    "close_files": {"": _same("Close the files that the dataset opens, and keep no tensors from the loader")},
}

_COLLECTIVES: dict[str, Wordings] = {
    "leaf_modules": {
        "": _same("Mark blocks that route, such as MoE's, as leaf modules: deepspeed.utils.set_z3_leaf_modules")
    },
    "same_modules": {"": _changes("Run every module on every rank, with a dummy input where a batch has none for it")},
    "transport": {
        "": _same(
            "As the first collective hung, test the transport: rerun with NCCL_DEBUG=INFO, then with "
            "NCCL_P2P_DISABLE=1, and across machines check NCCL_SOCKET_IFNAME"
        )
    },
    "timeout": {
        "heartbeat !waited": _same("If a CUDA call is only slow, raise TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC"),
        "serving": None,
        "trainer": _same("If a rank is only late, from preparing data, evaluating or saving, raise ddp_timeout"),
        "": _same("If a rank is only late, from preparing data, evaluating or saving, raise the group's timeout"),
    },
}

REMEDIES = _TRAINING | _MODELS | _SERVING | _PLATFORMS | _HOST | _COLLECTIVES
