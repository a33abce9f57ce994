# What a study does unless its file says otherwise.
seeds_to_compare: 5  # where it compares methods. A study of one method has one seed.
