"""The ONNX node cases that the numpy target matches and C does not, each with a part of its message."""

LAST_PLACE = "off in the last place"


def _cases(message, names):
    return dict.fromkeys((f"test_{name}" for name in names.split()), message)


NODE_CASES = {
    # An input of the case gives a size, an axis, a bound or a number of rounds. In real models those are constants.
    **_cases(
        "C needs static shapes",
        """
        affine_grid_2d affine_grid_2d_align_corners affine_grid_2d_align_corners_expanded affine_grid_2d_expanded
        affine_grid_3d affine_grid_3d_align_corners affine_grid_3d_expanded blackmanwindow blackmanwindow_expanded
        blackmanwindow_symmetric blackmanwindow_symmetric_expanded center_crop_pad_crop center_crop_pad_crop_and_pad
        center_crop_pad_crop_and_pad_expanded center_crop_pad_crop_axes_chw center_crop_pad_crop_axes_chw_expanded
        center_crop_pad_crop_axes_hwc center_crop_pad_crop_axes_hwc_expanded center_crop_pad_crop_expanded
        center_crop_pad_crop_negative_axes_hwc center_crop_pad_crop_negative_axes_hwc_expanded center_crop_pad_pad
        center_crop_pad_pad_expanded col2im col2im_5d col2im_dilations col2im_pads col2im_strides constant_pad
        constant_pad_axes constant_pad_negative_axes constant_pad_negative_pads constant_pad_to_empty
        constantofshape_float_ones constantofshape_int_shape_zero constantofshape_int_zeros dft_irfft dft_rfft edge_pad
        expand_dim_changed expand_dim_unchanged hammingwindow hammingwindow_alpha_beta hammingwindow_alpha_beta_expanded
        hammingwindow_expanded hammingwindow_symmetric hammingwindow_symmetric_expanded hammingwindow_v17_periodic_0
        hammingwindow_v17_periodic_0_expanded hammingwindow_v17_periodic_1 hammingwindow_v17_periodic_1_expanded
        hannwindow hannwindow_expanded hannwindow_symmetric hannwindow_symmetric_expanded loop11
        maxunpool_export_with_output_shape melweightmatrix negative_pad_axes negative_pad_reflect negative_pad_wrap
        onehot_negative_indices onehot_out_of_range_indices onehot_with_axis onehot_with_bfloat16_values
        onehot_with_negative_axis onehot_without_axis range_bfloat16_type_positive_delta
        range_bfloat16_type_positive_delta_expanded range_float16_type_positive_delta
        range_float16_type_positive_delta_expanded range_float_type_positive_delta
        range_float_type_positive_delta_expanded range_int32_type_negative_delta
        range_int32_type_negative_delta_expanded reduce_l1_do_not_keepdims_example
        reduce_l1_do_not_keepdims_example_expanded reduce_l1_do_not_keepdims_random
        reduce_l1_do_not_keepdims_random_expanded reduce_l1_empty_set reduce_l1_empty_set_expanded
        reduce_l1_keep_dims_example reduce_l1_keep_dims_example_expanded reduce_l1_keep_dims_random
        reduce_l1_keep_dims_random_expanded reduce_l1_negative_axes_keep_dims_example
        reduce_l1_negative_axes_keep_dims_example_expanded reduce_l1_negative_axes_keep_dims_random
        reduce_l1_negative_axes_keep_dims_random_expanded reduce_l2_do_not_keepdims_example
        reduce_l2_do_not_keepdims_example_expanded reduce_l2_do_not_keepdims_random
        reduce_l2_do_not_keepdims_random_expanded reduce_l2_empty_set reduce_l2_empty_set_expanded
        reduce_l2_keep_dims_example reduce_l2_keep_dims_example_expanded reduce_l2_keep_dims_random
        reduce_l2_keep_dims_random_expanded reduce_l2_negative_axes_keep_dims_example
        reduce_l2_negative_axes_keep_dims_example_expanded reduce_l2_negative_axes_keep_dims_random
        reduce_l2_negative_axes_keep_dims_random_expanded reduce_log_sum_asc_axes reduce_log_sum_asc_axes_expanded
        reduce_log_sum_desc_axes reduce_log_sum_desc_axes_expanded reduce_log_sum_empty_set
        reduce_log_sum_empty_set_expanded reduce_log_sum_exp_do_not_keepdims_example
        reduce_log_sum_exp_do_not_keepdims_example_expanded reduce_log_sum_exp_do_not_keepdims_example_expanded_ver29
        reduce_log_sum_exp_do_not_keepdims_random reduce_log_sum_exp_do_not_keepdims_random_expanded
        reduce_log_sum_exp_do_not_keepdims_random_expanded_ver29 reduce_log_sum_exp_empty_set
        reduce_log_sum_exp_empty_set_expanded reduce_log_sum_exp_empty_set_expanded_ver29
        reduce_log_sum_exp_float16_large_sum reduce_log_sum_exp_float16_large_sum_expanded
        reduce_log_sum_exp_float16_large_sum_expanded_ver29 reduce_log_sum_exp_keepdims_example
        reduce_log_sum_exp_keepdims_example_expanded reduce_log_sum_exp_keepdims_example_expanded_ver29
        reduce_log_sum_exp_keepdims_random reduce_log_sum_exp_keepdims_random_expanded
        reduce_log_sum_exp_keepdims_random_expanded_ver29 reduce_log_sum_exp_negative_axes_keepdims_example
        reduce_log_sum_exp_negative_axes_keepdims_example_expanded
        reduce_log_sum_exp_negative_axes_keepdims_example_expanded_ver29
        reduce_log_sum_exp_negative_axes_keepdims_random reduce_log_sum_exp_negative_axes_keepdims_random_expanded
        reduce_log_sum_exp_negative_axes_keepdims_random_expanded_ver29 reduce_log_sum_negative_axes
        reduce_log_sum_negative_axes_expanded reduce_max_bool_inputs reduce_max_do_not_keepdims_example
        reduce_max_do_not_keepdims_random reduce_max_empty_set reduce_max_empty_set_bool reduce_max_keepdims_example
        reduce_max_keepdims_random reduce_max_negative_axes_keepdims_example reduce_max_negative_axes_keepdims_random
        reduce_mean_do_not_keepdims_example reduce_mean_do_not_keepdims_random reduce_mean_keepdims_example
        reduce_mean_keepdims_random reduce_mean_negative_axes_keepdims_example reduce_mean_negative_axes_keepdims_random
        reduce_min_bool_inputs reduce_min_do_not_keepdims_example reduce_min_do_not_keepdims_random reduce_min_empty_set
        reduce_min_keepdims_example reduce_min_keepdims_random reduce_min_negative_axes_keepdims_example
        reduce_min_negative_axes_keepdims_random reduce_prod_do_not_keepdims_example reduce_prod_do_not_keepdims_random
        reduce_prod_empty_set reduce_prod_keepdims_example reduce_prod_keepdims_random
        reduce_prod_negative_axes_keepdims_example reduce_prod_negative_axes_keepdims_random
        reduce_sum_do_not_keepdims_example reduce_sum_do_not_keepdims_random reduce_sum_empty_set
        reduce_sum_empty_set_non_reduced_axis_zero reduce_sum_keepdims_example reduce_sum_keepdims_random
        reduce_sum_negative_axes_keepdims_example reduce_sum_negative_axes_keepdims_random
        reduce_sum_square_do_not_keepdims_example reduce_sum_square_do_not_keepdims_example_expanded
        reduce_sum_square_do_not_keepdims_random reduce_sum_square_do_not_keepdims_random_expanded
        reduce_sum_square_empty_set reduce_sum_square_empty_set_expanded reduce_sum_square_keepdims_example
        reduce_sum_square_keepdims_example_expanded reduce_sum_square_keepdims_random
        reduce_sum_square_keepdims_random_expanded reduce_sum_square_negative_axes_keepdims_example
        reduce_sum_square_negative_axes_keepdims_example_expanded reduce_sum_square_negative_axes_keepdims_random
        reduce_sum_square_negative_axes_keepdims_random_expanded reflect_pad reshape_allowzero_reordered
        reshape_extended_dims reshape_negative_dim reshape_negative_extended_dims reshape_reduced_dims
        reshape_reordered_all_dims reshape_reordered_last_dims reshape_zero_and_negative_dim reshape_zero_dim
        resize_downsample_scales_cubic resize_downsample_scales_cubic_A_n0p5_exclude_outside
        resize_downsample_scales_cubic_align_corners resize_downsample_scales_cubic_antialias
        resize_downsample_scales_linear resize_downsample_scales_linear_align_corners
        resize_downsample_scales_linear_antialias resize_downsample_scales_linear_half_pixel_symmetric
        resize_downsample_scales_nearest resize_downsample_sizes_cubic resize_downsample_sizes_cubic_antialias
        resize_downsample_sizes_linear_antialias resize_downsample_sizes_linear_pytorch_half_pixel
        resize_downsample_sizes_nearest resize_downsample_sizes_nearest_not_larger
        resize_downsample_sizes_nearest_not_smaller resize_tf_crop_and_resize resize_tf_crop_and_resize_axes_2_3
        resize_tf_crop_and_resize_axes_3_2 resize_tf_crop_and_resize_extrapolation_value resize_upsample_scales_cubic
        resize_upsample_scales_cubic_A_n0p5_exclude_outside resize_upsample_scales_cubic_align_corners
        resize_upsample_scales_cubic_asymmetric resize_upsample_scales_linear
        resize_upsample_scales_linear_align_corners resize_upsample_scales_linear_half_pixel_symmetric
        resize_upsample_scales_nearest resize_upsample_scales_nearest_axes_2_3 resize_upsample_scales_nearest_axes_3_2
        resize_upsample_sizes_cubic resize_upsample_sizes_nearest resize_upsample_sizes_nearest_axes_2_3
        resize_upsample_sizes_nearest_axes_3_2 resize_upsample_sizes_nearest_ceil_half_pixel
        resize_upsample_sizes_nearest_floor_align_corners resize_upsample_sizes_nearest_not_larger
        resize_upsample_sizes_nearest_not_smaller resize_upsample_sizes_nearest_round_prefer_ceil_asymmetric slice
        slice_default_axes slice_default_steps slice_end_out_of_bounds slice_neg slice_neg_steps slice_negative_axes
        slice_start_out_of_bounds split_to_sequence_1 split_to_sequence_2 split_variable_parts_1d_opset13
        split_variable_parts_1d_opset18 split_variable_parts_2d_opset13 split_variable_parts_2d_opset18
        split_variable_parts_default_axis_opset13 split_variable_parts_default_axis_opset18
        split_zero_size_splits_opset13 split_zero_size_splits_opset18 squeeze squeeze_negative_axes stft
        stft_with_window tile tile_precomputed top_k top_k_negative_axis top_k_same_values top_k_same_values_2d
        top_k_same_values_largest top_k_smallest top_k_uint64 unpack_3bit unpack_3bit_expanded unpack_empty
        unpack_empty_expanded unpack_empty_rows unpack_empty_rows_expanded unpack_rows_5bit unpack_rows_5bit_expanded
        unpack_ternary unpack_ternary_expanded unpack_uint32_axis unpack_uint32_axis_expanded unsqueeze_axis_0
        unsqueeze_axis_1 unsqueeze_axis_2 unsqueeze_negative_axes unsqueeze_three_axes unsqueeze_two_axes
        unsqueeze_unsorted_axes upsample_nearest wrap_pad
        """,
    ),
    # The size of the result depends on the data.
    **_cases(
        "C needs static shapes",
        """
        compress_0 compress_1 compress_bfloat16 compress_default_axis compress_negative_axis
        image_decoder_decode_bmp_rgb image_decoder_decode_jpeg2k_rgb image_decoder_decode_jpeg_bgr
        image_decoder_decode_jpeg_grayscale image_decoder_decode_jpeg_rgb image_decoder_decode_png_rgb
        image_decoder_decode_pnm_rgb image_decoder_decode_tiff_rgb image_decoder_decode_webp_rgb
        nonmaxsuppression_center_point_box_format nonmaxsuppression_flipped_coordinates
        nonmaxsuppression_identical_boxes nonmaxsuppression_iou_threshold_boundary nonmaxsuppression_limit_output_size
        nonmaxsuppression_scalar_inputs nonmaxsuppression_single_box nonmaxsuppression_suppress_by_IOU
        nonmaxsuppression_suppress_by_IOU_and_scores nonmaxsuppression_two_batches nonmaxsuppression_two_classes
        nonzero_example unique_bfloat16_sorted_without_axis unique_length_1 unique_not_sorted_single_output
        unique_not_sorted_with_axis unique_not_sorted_without_axis unique_not_sorted_without_axis_2d
        unique_sorted_with_axis unique_sorted_with_axis_3d unique_sorted_with_negative_axis unique_sorted_without_axis
        """,
    ),
    # A sequence is an input or an output.
    **_cases(
        "C needs static shapes",
        """
        identity_opt identity_sequence if_opt if_seq loop13_seq loop16_seq_none optional_get_element_optional_sequence
        optional_get_element_sequence sequence_insert_at_back sequence_insert_at_front
        sequence_map_add_1_sequence_1_tensor sequence_map_add_1_sequence_1_tensor_expanded sequence_map_add_2_sequences
        sequence_map_add_2_sequences_expanded sequence_map_extract_shapes sequence_map_extract_shapes_expanded
        sequence_map_identity_1_sequence sequence_map_identity_1_sequence_1_tensor
        sequence_map_identity_1_sequence_1_tensor_expanded sequence_map_identity_1_sequence_expanded
        sequence_map_identity_2_sequences sequence_map_identity_2_sequences_expanded split_to_sequence_nokeepdims
        """,
    ),
    # C has no floats of 8 bits or fewer.
    **_cases(
        "C has no type for float",
        """
        cast_FLOAT16_to_FLOAT4E2M1 cast_FLOAT16_to_FLOAT8E4M3FN cast_FLOAT16_to_FLOAT8E4M3FNUZ
        cast_FLOAT16_to_FLOAT8E5M2 cast_FLOAT16_to_FLOAT8E5M2FNUZ cast_FLOAT4E2M1_to_FLOAT cast_FLOAT4E2M1_to_FLOAT16
        cast_FLOAT8E4M3FNUZ_to_FLOAT cast_FLOAT8E4M3FNUZ_to_FLOAT16 cast_FLOAT8E4M3FN_to_FLOAT
        cast_FLOAT8E4M3FN_to_FLOAT16 cast_FLOAT8E5M2FNUZ_to_FLOAT cast_FLOAT8E5M2FNUZ_to_FLOAT16
        cast_FLOAT8E5M2_to_FLOAT cast_FLOAT8E5M2_to_FLOAT16 cast_FLOAT_to_FLOAT4E2M1 cast_FLOAT_to_FLOAT8E4M3FN
        cast_FLOAT_to_FLOAT8E4M3FNUZ cast_FLOAT_to_FLOAT8E5M2 cast_FLOAT_to_FLOAT8E5M2FNUZ
        cast_e8m0_FLOAT16_to_FLOAT8E8M0 cast_e8m0_FLOAT8E8M0_to_FLOAT cast_e8m0_FLOAT8E8M0_to_FLOAT16
        cast_e8m0_FLOAT_to_FLOAT8E8M0 cast_no_saturate_FLOAT16_to_FLOAT8E4M3FN
        cast_no_saturate_FLOAT16_to_FLOAT8E4M3FNUZ cast_no_saturate_FLOAT16_to_FLOAT8E5M2
        cast_no_saturate_FLOAT16_to_FLOAT8E5M2FNUZ cast_no_saturate_FLOAT_to_FLOAT8E4M3FN
        cast_no_saturate_FLOAT_to_FLOAT8E4M3FNUZ cast_no_saturate_FLOAT_to_FLOAT8E5M2
        cast_no_saturate_FLOAT_to_FLOAT8E5M2FNUZ castlike_FLOAT16_to_FLOAT4E2M1 castlike_FLOAT16_to_FLOAT4E2M1_expanded
        castlike_FLOAT16_to_FLOAT8E4M3FN castlike_FLOAT16_to_FLOAT8E4M3FNUZ castlike_FLOAT16_to_FLOAT8E4M3FNUZ_expanded
        castlike_FLOAT16_to_FLOAT8E4M3FN_expanded castlike_FLOAT16_to_FLOAT8E5M2 castlike_FLOAT16_to_FLOAT8E5M2FNUZ
        castlike_FLOAT16_to_FLOAT8E5M2FNUZ_expanded castlike_FLOAT16_to_FLOAT8E5M2_expanded castlike_FLOAT4E2M1_to_FLOAT
        castlike_FLOAT4E2M1_to_FLOAT16 castlike_FLOAT4E2M1_to_FLOAT16_expanded castlike_FLOAT4E2M1_to_FLOAT_expanded
        castlike_FLOAT8E4M3FNUZ_to_FLOAT castlike_FLOAT8E4M3FNUZ_to_FLOAT16 castlike_FLOAT8E4M3FNUZ_to_FLOAT16_expanded
        castlike_FLOAT8E4M3FNUZ_to_FLOAT_expanded castlike_FLOAT8E4M3FN_to_FLOAT castlike_FLOAT8E4M3FN_to_FLOAT16
        castlike_FLOAT8E4M3FN_to_FLOAT16_expanded castlike_FLOAT8E4M3FN_to_FLOAT_expanded
        castlike_FLOAT8E5M2FNUZ_to_FLOAT castlike_FLOAT8E5M2FNUZ_to_FLOAT16 castlike_FLOAT8E5M2FNUZ_to_FLOAT16_expanded
        castlike_FLOAT8E5M2FNUZ_to_FLOAT_expanded castlike_FLOAT8E5M2_to_FLOAT castlike_FLOAT8E5M2_to_FLOAT16
        castlike_FLOAT8E5M2_to_FLOAT16_expanded castlike_FLOAT8E5M2_to_FLOAT_expanded castlike_FLOAT_to_FLOAT4E2M1
        castlike_FLOAT_to_FLOAT4E2M1_expanded castlike_FLOAT_to_FLOAT8E4M3FN castlike_FLOAT_to_FLOAT8E4M3FNUZ
        castlike_FLOAT_to_FLOAT8E4M3FNUZ_expanded castlike_FLOAT_to_FLOAT8E4M3FN_expanded castlike_FLOAT_to_FLOAT8E5M2
        castlike_FLOAT_to_FLOAT8E5M2FNUZ castlike_FLOAT_to_FLOAT8E5M2FNUZ_expanded castlike_FLOAT_to_FLOAT8E5M2_expanded
        castlike_no_saturate_FLOAT16_to_FLOAT8E4M3FN castlike_no_saturate_FLOAT16_to_FLOAT8E4M3FNUZ
        castlike_no_saturate_FLOAT16_to_FLOAT8E4M3FNUZ_expanded castlike_no_saturate_FLOAT16_to_FLOAT8E4M3FN_expanded
        castlike_no_saturate_FLOAT16_to_FLOAT8E5M2 castlike_no_saturate_FLOAT16_to_FLOAT8E5M2FNUZ
        castlike_no_saturate_FLOAT16_to_FLOAT8E5M2FNUZ_expanded castlike_no_saturate_FLOAT16_to_FLOAT8E5M2_expanded
        castlike_no_saturate_FLOAT_to_FLOAT8E4M3FN castlike_no_saturate_FLOAT_to_FLOAT8E4M3FNUZ
        castlike_no_saturate_FLOAT_to_FLOAT8E4M3FNUZ_expanded castlike_no_saturate_FLOAT_to_FLOAT8E4M3FN_expanded
        castlike_no_saturate_FLOAT_to_FLOAT8E5M2 castlike_no_saturate_FLOAT_to_FLOAT8E5M2FNUZ
        castlike_no_saturate_FLOAT_to_FLOAT8E5M2FNUZ_expanded castlike_no_saturate_FLOAT_to_FLOAT8E5M2_expanded
        dequantizelinear_e4m3fn dequantizelinear_e4m3fn_float16 dequantizelinear_e4m3fn_zero_point dequantizelinear_e5m2
        dequantizelinear_float4e2m1 quantizelinear_e4m3fn quantizelinear_e5m2 quantizelinear_float4e2m1
        """,
    ),
    # Integers of 2 or 4 bits are inputs or outputs. Only constants may be.
    **_cases(
        "C has no type for int",
        """
        cast_FLOAT16_to_INT2 cast_FLOAT16_to_INT4 cast_FLOAT_to_INT2 cast_FLOAT_to_INT4 cast_INT2_to_FLOAT
        cast_INT2_to_FLOAT16 cast_INT2_to_INT8 cast_INT4_to_FLOAT cast_INT4_to_FLOAT16 cast_INT4_to_INT8
        castlike_FLOAT16_to_INT2 castlike_FLOAT16_to_INT2_expanded castlike_FLOAT16_to_INT4
        castlike_FLOAT16_to_INT4_expanded castlike_FLOAT_to_INT2 castlike_FLOAT_to_INT2_expanded castlike_FLOAT_to_INT4
        castlike_FLOAT_to_INT4_expanded castlike_INT2_to_FLOAT castlike_INT2_to_FLOAT16
        castlike_INT2_to_FLOAT16_expanded castlike_INT2_to_FLOAT_expanded castlike_INT2_to_INT8
        castlike_INT2_to_INT8_expanded castlike_INT4_to_FLOAT castlike_INT4_to_FLOAT16 castlike_INT4_to_FLOAT16_expanded
        castlike_INT4_to_FLOAT_expanded castlike_INT4_to_INT8 castlike_INT4_to_INT8_expanded dequantizelinear_int2
        dequantizelinear_int4 quantizelinear_int2 quantizelinear_int4
        """,
    ),
    # The same, unsigned.
    **_cases(
        "C has no type for uint",
        """
        cast_FLOAT16_to_UINT2 cast_FLOAT16_to_UINT4 cast_FLOAT_to_UINT2 cast_FLOAT_to_UINT4 cast_UINT2_to_FLOAT
        cast_UINT2_to_FLOAT16 cast_UINT2_to_UINT8 cast_UINT4_to_FLOAT cast_UINT4_to_FLOAT16 cast_UINT4_to_UINT8
        castlike_FLOAT16_to_UINT2 castlike_FLOAT16_to_UINT2_expanded castlike_FLOAT16_to_UINT4
        castlike_FLOAT16_to_UINT4_expanded castlike_FLOAT_to_UINT2 castlike_FLOAT_to_UINT2_expanded
        castlike_FLOAT_to_UINT4 castlike_FLOAT_to_UINT4_expanded castlike_UINT2_to_FLOAT castlike_UINT2_to_FLOAT16
        castlike_UINT2_to_FLOAT16_expanded castlike_UINT2_to_FLOAT_expanded castlike_UINT2_to_UINT8
        castlike_UINT2_to_UINT8_expanded castlike_UINT4_to_FLOAT castlike_UINT4_to_FLOAT16
        castlike_UINT4_to_FLOAT16_expanded castlike_UINT4_to_FLOAT_expanded castlike_UINT4_to_UINT8
        castlike_UINT4_to_UINT8_expanded dequantizelinear_uint2 dequantizelinear_uint4 quantizelinear_uint2
        quantizelinear_uint4
        """,
    ),
    # The code allocates nothing, and so has no strings.
    **_cases(
        "C has no type for string",
        """
        ai_onnx_ml_label_encoder_string_int ai_onnx_ml_label_encoder_string_int_no_default
        ai_onnx_ml_label_encoder_tensor_mapping ai_onnx_ml_label_encoder_tensor_value_only_mapping equal_string
        equal_string_broadcast regex_full_match_basic regex_full_match_email_domain regex_full_match_empty string_concat
        string_concat_broadcasting string_concat_empty_string string_concat_utf8 string_concat_zero_dimensional
        string_split_basic string_split_consecutive_delimiters string_split_empty_string_delimiter
        string_split_empty_tensor string_split_maxsplit string_split_no_delimiter
        strnormalizer_export_monday_casesensintive_lower strnormalizer_export_monday_casesensintive_nochangecase
        strnormalizer_export_monday_casesensintive_upper strnormalizer_export_monday_empty_output
        strnormalizer_export_monday_insensintive_upper_twodim strnormalizer_nostopwords_nochangecase
        """,
    ),
    # There is no library of linear algebra.
    **_cases("C cannot handle determinant", "det_2d det_nd"),
    # There is no random number generator.
    **_cases("C cannot handle random_uniform", "training_dropout_zero_ratio training_dropout_zero_ratio_mask"),
    # The suite's absolute tolerance, 1e-7, is below one rounding step of the values that cancel to 0.
    **_cases(LAST_PLACE, "dft_inverse dft_inverse_opset19"),
}
