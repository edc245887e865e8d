"""The slow tests that only `scripts/test --all` runs, so that CI stays under half an hour.

Each is a further case of something that a quicker test, or the same test on another backend, covers.
A test is here if its id contains one of these texts.
"""

ON_EVERY_BACKEND = [
    "test_whole_models[EfficientNetB0",
    "test_a_step_that_traces_the_same_gets_its_marks[xla-a loop]",
    "test_a_step_that_traces_the_same_gets_its_marks[xla-relu]",
    "test_load_finishes_what_a_killed_script_captured[8-9",
]
THOROUGH = {
    "tensorflow": [
        "test_a_short_example_leaves_one_profile[mnist]",
        "test_a_short_example_leaves_one_profile[predict]",
        "test_with_no_profiler_it_only_trains",
        "test_the_main_job_the_command_and_the_tab[git",
        "test_every_file_of_the_package_ships[git]",
        "test_tensorflow_is_not_needed[torch]",
        "test_two_workers_name_the_straggler[torch]",
        "test_a_function_is_tuned_and_its_gain_confirmed",
        "test_every_page_of_a_live_run[true",
        "test_marks_leave_the_order_of_terms_alone[blocks-adamw]",
        "test_the_same_bits_with_and_without[xla]",
    ],
    "jax": [
        "test_whole_models[MobileNetV2",
        "test_resnet50_in_training",
        "test_convolutions_agree_with_their_definition",
        "test_a_window_of_fit[transformer-no graphs",
        "test_a_window_of_fit[lstm-no graphs",
        "test_a_step_that_traces_the_same_gets_its_marks[xla-normalization]",
        "clipnorm",
        "test_faults.py",
    ],
    "torch": ["test_a_compiled_model_says_what_is_unattributed"],
}
