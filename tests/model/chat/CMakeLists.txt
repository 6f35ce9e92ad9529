diemux_test(chat_test diemux_chat)
